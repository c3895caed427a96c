"""Runs inputs, reads their coverage, and writes them up as tests."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from abstraction import Abstraction, Criterion, Trace
from fuzzer.engine.messages import Finding
from fuzzer.measures import change
from fuzzer.model.gradients import Objective
from fuzzer.model.runner import Execution, Reading, Runner
from fuzzer.oracles import Oracle, Verdict
from fuzzer.store.records import Array, Test, pack
from mutators import Batch, Mutator, Recipes
from mutators.recipes import rows_where


class Examiner:
    def __init__(
        self,
        runner: Runner,
        mutator: Mutator,
        oracle: Oracle,
        abstraction: Abstraction,
        criteria: Mapping[str, Criterion],
        guide: Sequence[str] = (),
    ) -> None:
        self.runner, self.mutator, self.oracle, self.criteria = runner, mutator, oracle, criteria
        self._abstraction = abstraction
        readings = {name: Reading(criterion.signal, criterion.summarise) for name, criterion in criteria.items()}
        # Every mutant needs the first few. The others are only for what is stored, which is run again for them.
        self.usual = list(dict.fromkeys([Reading("h", abstraction.project), *(readings[name] for name in guide)]))
        self._readings = list(dict.fromkeys([*self.usual, *readings.values()]))
        self._summary_of = {name: self._readings.index(reading) for name, reading in readings.items()}

    def run(self, batch: Batch, objective: Objective | None = None) -> Execution:
        return self.runner.run(batch, self.usual, objective)

    def blank(self, error: str) -> Execution:
        return self.runner.blank(self._readings, error)

    def judge(self, execution: Execution, recipes: Recipes) -> Verdict:
        failed, margin, outcome = self.oracle.verdict(execution.outputs, recipes.origins, list(execution.errors))
        rows = rows_where((failed | (margin < 0)) & (outcome >= 0))
        if (is_beyond := self.mutator.is_beyond_radius(recipes[rows])) is not None:
            # Out there no answer is wrong, but an exception or a NaN still is.
            excused = rows[is_beyond]
            failed, margin = failed.index_fill(0, excused, False), margin.index_copy(0, excused, margin[excused].abs())
        return Verdict(failed, margin, outcome)

    def summary(self, execution: Execution, name: str) -> Trace:
        return execution.summaries[self._summary_of[name]]

    def path(self, execution: Execution) -> Trace:
        return self._abstraction.locate(execution.summaries[0])

    def write_up(self, recipes: Recipes, batch: Batch, execution: Execution, verdict: Verdict) -> list[Finding]:
        """One finding a row. Its delta still lists every feature reached; the ledger cuts it down."""
        if rest := self._readings[len(execution.summaries) :]:
            execution = replace(execution, summaries=[*execution.summaries, *self.runner.run(batch, rest).summaries])
        features = {
            name: _distinct(each.features(self.summary(execution, name))) for name, each in self.criteria.items()
        }
        per_step = [name for name, criterion in self.criteria.items() if criterion.is_per_step]
        path = self.path(execution)
        cells, steps = path.states.int().cpu().numpy(), path.steps.tolist()
        outputs = execution.outputs if isinstance(execution.outputs, list) else execution.outputs.cpu().numpy()
        answers, descriptions = self.oracle.answers(execution.outputs), self.mutator.describe(recipes)
        origins, parameters = recipes.origins.tolist(), recipes.parameters.cpu().numpy().astype("<f4")
        distances, are_chosen = (
            self.mutator.distance(recipes).tolist(),
            self.mutator.uses(recipes, self.mutator.chosen).tolist(),
        )
        failed, outcomes = verdict.failed.tolist(), verdict.outcome.tolist()
        findings = []
        for row, item in enumerate(batch.items()):
            value = pack(item)
            content = value.encode() if isinstance(value, str) else value.data
            test = Test(
                origin=origins[row],
                parameters=parameters[row].tobytes(),
                recipe=descriptions[row],
                distance=distances[row],
                digest=hashlib.sha256(content).digest()[:12],
                output=pack(outputs[row]),
                predicted=answers[row] if outcomes[row] >= 0 else None,
                path=Array.of(cells[row, : steps[row]]),
                delta={name: rows[row] for name, rows in features.items()},
                outcome=outcomes[row] if failed[row] else None,
                is_chosen=are_chosen[row],
                error=execution.errors.get(row),
                change=change(self.mutator.originals[origins[row]], item) if failed[row] else None,
                steps_met={name: features[name][row] for name in per_step},
            )
            findings.append(Finding(test, value))
        return findings


def _distinct(features: Tensor) -> list[list[int]]:
    return [list(set(row) - {-1}) for row in features.tolist()]
