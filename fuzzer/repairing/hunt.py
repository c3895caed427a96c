"""Searches the model as it is now, from training inputs. Nothing is traced, confirmed or stored."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from fuzzer import parts
from fuzzer.engine.triage import recipes_of
from fuzzer.model.gradients import Objective
from fuzzer.model.runner import Execution, Runner
from fuzzer.repairing.examples import Example
from fuzzer.search import Arena, Evaluation
from fuzzer.search.auto import AutoSearch
from fuzzer.search.random import random_mutants
from fuzzer.store.records import Answer
from mutators import Item, Items, Mutator, Recipes
from mutators.recipes import rows_where

_BATCH = 2048
# A few of each fault, so that no easy one fills the lesson.
_MOST_PER_FAULT, _NEAR_MISSES = 4, 6


class Hunter:
    def __init__(self, runner: Runner, build_mutator: Callable[[Items], Mutator], generator: torch.Generator) -> None:
        self._runner, self._build_mutator, self._generator = runner, build_mutator, generator

    @torch.inference_mode()
    def failures(self, originals: Sequence[Example], executions: int) -> list[Example]:
        """Mutants that fail or nearly do, with their originals' labels."""
        target = self._runner.target
        items, labels = [example.input for example in originals], [example.label for example in originals]
        outputs, mutator = self._runner.run_items(items).outputs, self._build_mutator(items)
        oracle = parts.build_oracle(target.project, labels, outputs, target.device)
        arena = Arena(mutator, self._generator, oracle, outputs, [], [])
        counts: dict[tuple[int, int, bool], int] = {}
        found: list[Recipes] = []
        left = executions

        def evaluate(recipes: Recipes, objective: Objective | None = None) -> Evaluation:
            nonlocal left
            groups = mutator.groups(recipes)
            rows = torch.cat(groups)
            execution = Execution.concatenate([self._runner.run(mutator.render(recipes[g]), []) for g in groups])
            verdict, left = (
                oracle.verdict(execution.outputs, recipes.origins[rows], list(execution.errors)),
                left - len(rows),
            )
            failed = rows_where(verdict.failed & (verdict.outcome >= 0))
            failures, kept = recipes[rows[failed]], []
            columns = (failures.origins, verdict.outcome[failed], mutator.uses(failures, mutator.chosen))
            for place, fault in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
                counts[fault] = counts.get(fault, 0) + 1
                if counts[fault] <= _MOST_PER_FAULT:
                    kept.append(place)
                    arena.solved.append(fault)
            found.append(failures[torch.tensor(kept, dtype=torch.int64, device=target.device)])
            return Evaluation(rows, execution.outputs, verdict, torch.zeros_like(verdict.failed), _no_summary)

        search, queue = AutoSearch(arena), mutator.unchanged(torch.arange(len(items), device=target.device))
        while left > 0:
            search.step(queue, evaluate, min(left, _BATCH, max(executions // 32, 32)))
        # As the model improves, failures grow scarce; the mutants that came nearest then teach as much.
        leads = sorted(search.new_leads(), key=lambda lead: lead.margin)
        nearest = list({(lead.origin, lead.parameters): lead for lead in leads}.values())[: _NEAR_MISSES * len(items)]
        found += [recipes_of(nearest, target.device)] if nearest else []
        return _examples(mutator, Recipes.concatenate(found), labels)

    @torch.inference_mode()
    def random(self, originals: Sequence[Example], count: int) -> list[Example]:
        mutator = self._build_mutator([example.input for example in originals])
        recipes = random_mutants(mutator, self._generator, max(count, 3))[:count]
        return _examples(mutator, recipes, [example.label for example in originals])


def _examples(mutator: Mutator, recipes: Recipes, labels: list[Answer]) -> list[Example]:
    def rendered(rows: Tensor) -> list[Item]:
        return mutator.render(recipes[rows]).items()

    return [
        Example(item, labels[origin])
        for group in (mutator.groups(recipes) if len(recipes) else ())
        for rows in group.split(_BATCH)
        for item, origin in zip(rendered(rows), recipes.origins[rows].tolist(), strict=True)
    ]


def _no_summary(criterion: str) -> NoReturn:
    raise KeyError(criterion)
