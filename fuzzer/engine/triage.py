"""A worker's copy of the queue and coverage, and its choice of what to send to the head."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fuzzer.engine.examiner import Examiner
from fuzzer.engine.frontier import Frontier
from fuzzer.engine.ledger import Ledger, Notice
from fuzzer.engine.messages import Finding, Result
from fuzzer.model.runner import Execution
from fuzzer.oracles import Verdict
from fuzzer.store.records import CRASHED, HUNG, Lead, Manifest, Test
from mutators import Batch, Recipes
from mutators.recipes import rows_where


def recipes_of(tests: Sequence[Test | Notice | Lead], device: torch.device) -> Recipes:
    parameters = np.frombuffer(b"".join(test.parameters for test in tests), "<f4").reshape(len(tests), -1)
    return Recipes(
        torch.tensor([test.origin for test in tests], device=device), torch.tensor(parameters, device=device)
    )


class Triage:
    def __init__(self, manifest: Manifest, examiner: Examiner) -> None:
        self._examiner = examiner
        self._guide: list[str] = manifest.config["guide"]
        self._keeps_all = manifest.config["keep"] == "all"
        self._ledger = Ledger(manifest, guides_only=True)
        weights = {name: examiner.criteria[name].weights for name in self._guide}
        self.uncovered, self._unfailed = Frontier(weights), Frontier(weights)
        self._device = examiner.mutator.device
        self._storage = examiner.mutator.unchanged(self._tensor([]))
        self._queued = 0
        self.solved: list[tuple[int, int, bool]] = []
        self.is_retired: Tensor | None = None
        """The originals of which a mutant has brought a worker down. Their other mutants are likely to as well."""

    @property
    def queue(self) -> Recipes:
        return self._storage[: self._queued]

    def learn(self, notices: Sequence[Notice]) -> None:
        """Takes in what other workers, or earlier runs, have stored."""
        for notice in notices:
            self._note(notice)
        self._enqueue([notice for notice in notices if notice.outcome is None])

    def shortlist(self, recipes: Recipes, execution: Execution, verdict: Verdict) -> tuple[list[int], list[int]]:
        """The rows that may join the queue, and the failures that may be stored."""
        failed, passed = rows_where(verdict.failed), rows_where(verdict.margin >= 0)
        passes, suspects = set[int](), set(self._smallest(recipes, verdict, failed))
        for name in self._guide:
            reached = self._examiner.criteria[name].reached(self._examiner.summary(execution, name))
            passes.update(self.uncovered.pioneers(name, reached, passed))
            suspects.update(self._unfailed.pioneers(name, reached, failed))
        return sorted(passes), sorted(suspects)

    def sift(
        self, recipes: Recipes, batch: Batch, execution: Execution, verdict: Verdict, result: Result, is_confirmed: bool
    ) -> Tensor:
        """Adds a batch's counts and findings to `result`. Returns which rows joined the queue.

        Failures are run again alone, unless `execution` is already such a run.
        """
        examiner = self._examiner
        passes, suspects = self.shortlist(recipes, execution, verdict)
        result.executions += len(recipes)
        result.failures += int(verdict.failed.sum())
        queued = torch.zeros_like(verdict.failed)
        if not passes and not suspects:
            return queued

        rows = self._tensor(passes + suspects)
        recipes, chosen = recipes[rows], replace(execution, gradients=None)[rows]
        if suspects and not is_confirmed:
            first = Execution(execution.outputs, errors=execution.errors)[rows[: len(passes)]]
            again = Execution.concatenate([first, examiner.runner.run_alone(batch[suspects])])
            chosen = replace(again, summaries=chosen.summaries)
        findings = examiner.write_up(recipes, batch[passes + suspects], chosen, examiner.judge(chosen, recipes))
        joined = {}
        for place, (row, finding) in enumerate(zip(passes + suspects, findings, strict=True)):
            if place >= len(passes) and finding.test.outcome is None:
                result.failures -= 1
                result.unconfirmed += 1
            elif self.offer(finding, result) and finding.test.outcome is None:
                joined[row] = finding.test
        self._enqueue(list(joined.values()))
        return queued.index_fill_(0, self._tensor(list(joined)), True)

    def offer(self, finding: Finding, result: Result) -> bool:
        """Adds a finding to `result`, if it is worth storing."""
        if is_admitted := self._ledger.admits(finding.test):
            self._note(finding.test)
            result.findings.append(finding)
        return is_admitted

    def _smallest(self, recipes: Recipes, verdict: Verdict, failed: Tensor) -> list[int]:
        """Each fault's smallest failure in this batch, if it would be kept."""
        if self._keeps_all or not len(failed):
            return failed.tolist()
        failures, mutator = recipes[failed], self._examiner.mutator
        distances = mutator.distance(failures).cpu().numpy()
        columns = [failed, failures.origins, verdict.outcome[failed], mutator.uses(failures, mutator.chosen)]
        rows, origins, outcomes, chosen = torch.stack(columns).cpu().numpy()
        order = np.lexsort((distances, chosen))
        best = order[np.unique(((origins << 32) + outcomes)[order], return_index=True)[1]]
        faults = zip(origins[best].tolist(), outcomes[best].tolist(), strict=True)
        are_kept = map(self._ledger.is_small_enough, faults, chosen[best].tolist(), distances[best].tolist())
        return rows[best][list(are_kept)].tolist()

    def _note(self, test: Test | Notice) -> None:
        self._ledger.record(test)
        self._unfailed.close(test.delta)
        if test.outcome is None:
            self.uncovered.close(test.delta)
        else:
            self.solved.append((test.origin, test.outcome, test.is_chosen))
        if test.outcome in (CRASHED, HUNG):
            if self.is_retired is None:
                self.is_retired = torch.zeros(
                    len(self._examiner.mutator.originals), dtype=torch.bool, device=self._device
                )
            self.is_retired[test.origin] = True

    def _enqueue(self, tests: Sequence[Test | Notice]) -> None:
        if not tests:
            return
        start, self._queued = self._queued, self._queued + len(tests)
        if self._queued > len(self._storage):
            spare = self._examiner.mutator.unchanged(self._storage.origins.new_zeros(self._queued))
            self._storage = Recipes.concatenate([self._storage, spare])
        recipes = recipes_of(tests, self._device)
        self._storage.origins[start : self._queued] = recipes.origins
        self._storage.parameters[start : self._queued] = recipes.parameters

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device=self._device)
