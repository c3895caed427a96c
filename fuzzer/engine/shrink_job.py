"""A worker's job of shrinking some failures: from their stored recipes to confirmed findings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from fuzzer.engine.examiner import Examiner
from fuzzer.engine.ledger import Notice
from fuzzer.engine.messages import Finding
from fuzzer.engine.shrinker import Shrinker
from fuzzer.engine.triage import recipes_of
from fuzzer.oracles import Verdict
from fuzzer.search import Arena
from mutators import Batch, Recipes
from mutators.recipes import rows_where


@dataclass(frozen=True)
class ShrinkJob:
    examiner: Examiner
    arena: Arena
    render: Callable[[Recipes], Batch]
    batch: int

    def run(self, failures: Sequence[Notice], executions: int) -> Iterator[Finding]:
        """Only for those that came out smaller, and fail alone as they did."""
        examiner, arena, mutator = self.examiner, self.arena, self.arena.mutator
        start = recipes_of(failures, mutator.device)
        outcomes = start.origins.new_tensor([failure.outcome for failure in failures])
        margins = arena.oracle.verdict(arena.outputs, torch.arange(len(arena.outputs), device=mutator.device)).margin
        shrinker = Shrinker(mutator, self._judge, arena.generator, start, outcomes, margins[start.origins])
        shrinker.run(executions - len(failures))
        improved = rows_where((shrinker.best.parameters != start.parameters).any(1))
        for group in mutator.groups(shrinker.best[improved]) if len(improved) else ():
            recipes = shrinker.best[improved[group]]
            batch = self.render(recipes)
            alone = replace(examiner.runner.run_alone(batch), summaries=examiner.run(batch).summaries)
            findings = examiner.write_up(recipes, batch, alone, examiner.judge(alone, recipes))
            for finding, row in zip(findings, improved[group].tolist(), strict=True):
                test, before = finding.test, failures[row]
                test.shrunk_from = before.shrunk_from or before.distance
                is_smaller = (test.is_chosen, test.distance) < (before.is_chosen, before.distance)
                if test.outcome == before.outcome and is_smaller:
                    yield finding

    def _judge(self, recipes: Recipes) -> Verdict:
        """Untraced and uncounted."""
        pieces = [rows for group in self.arena.mutator.groups(recipes) for rows in group.split(self.batch)]
        runs = ((self.examiner.runner.run(self.render(recipes[rows]), []), recipes[rows]) for rows in pieces)
        verdicts, order = [self.examiner.judge(*run) for run in runs], torch.cat(pieces).argsort()
        return Verdict(*(torch.cat(column)[order] for column in zip(*verdicts, strict=True)))
