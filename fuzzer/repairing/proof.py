"""Measures a model on what its repair never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from fuzzer.commands.status import status
from fuzzer.engine.loop import fuzz_in_this_process
from fuzzer.errors import UserError
from fuzzer.gate.rerun import rerun
from fuzzer.gate.suite import open_suite
from fuzzer.model.runner import Runner
from fuzzer.repairing.examples import Example, accuracy
from fuzzer.setup.founding import found_campaign
from fuzzer.setup.profiling import load_or_fit
from fuzzer.setup.subject import Subject, load_subject
from fuzzer.store.records import Budget


class Proof(Struct):
    faults: int
    """That a fresh `auto` campaign finds on the held-out seeds."""
    natural_faults: int
    seeds: int
    """Those that the model gets right, and so could be fuzzed."""
    seeds_broken: int
    accuracy: float
    error: float | None
    """For numbers, the mean absolute error."""
    stored_tested: int
    """The first campaign's stored failures of held-out seeds."""
    stored_failing: int


@dataclass(frozen=True)
class Prover:
    subject: Subject
    campaign: Path
    held_out: Sequence[int]
    checked: Sequence[Example]
    executions: int

    def prove(self, runner: Runner) -> Proof:
        # Other random draws than the campaign's, which the repair has not seen either.
        project = self.subject.project.changed(seed=self.subject.project.config.seed ^ 1)
        try:
            fresh = load_subject(project, loaded=runner.target.members, positions=self.held_out)
        except UserError as error:
            raise UserError(f"The result cannot be proved: {error} A lower --rate keeps more of the model.") from error
        with TemporaryDirectory(prefix="tracefuzz-") as scratch:
            found_campaign(Path(scratch), fresh, load_or_fit(fresh), lambda *_: Budget(self.executions))
            fuzz_in_this_process(Path(scratch), fresh.target, None, lambda _: None)
            found = status(scratch)
        with open_suite(self.campaign) as suite:
            wanted = set(self.held_out)
            cases = [case for case in suite.cases if case.seed in wanted and not case.is_deadly]
            failing = sum(outcome.fails for outcome in rerun(fresh.target, suite.setting, cases)) if cases else 0
        counts = (found.faults, found.natural_faults, found.seeds, found.seeds_broken)
        return Proof(*counts, *accuracy(runner, self.checked), len(cases), failing)
