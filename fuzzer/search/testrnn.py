"""testRNN's loop (Huang et al., 2019): random mutation until coverage stalls, then a genetic search per condition."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from fuzzer.search.search import Arena, Evaluate, Evaluation, Search, SearchOptions
from mutators import Mutator, Recipes
from mutators.recipes import integers, rows_where, weighted_choice

_ELITE = 4
# The lowest-loss tests are kept for this many unmet conditions of each criterion at a time.
_MOST_FOLLOWED, _MOST_VALUES_KEPT = 256, 2**25


class _Unmet:
    """For some of one criterion's unmet conditions, the few tests with the lowest loss."""

    def __init__(self, arena: Arena, name: str) -> None:
        self._arena, self.name = arena, name
        unmet = rows_where(arena.uncovered(name))
        order = torch.randperm(len(unmet), generator=arena.generator, device=unmet.device)
        self.conditions = unmet[order[: min(_MOST_FOLLOWED, _MOST_VALUES_KEPT // (_ELITE * arena.mutator.width) + 1)]]
        self.losses = torch.full((len(self.conditions), _ELITE), torch.inf, device=unmet.device)
        # One mutant is often the best for many conditions, and a recipe may be as large as a video.
        self._kept = Recipes(
            unmet.new_empty(self.losses.numel()),
            torch.empty(self.losses.numel(), arena.mutator.width, device=unmet.device),
        )
        self._slots = torch.zeros_like(self.losses, dtype=torch.int64)

    def elite(self, place: int, ranks: Tensor) -> Recipes:
        return self._kept[self._slots[place, ranks]]

    def record(self, mutants: Recipes, evaluation: Evaluation) -> None:
        criterion = self._arena.guides[self.name]
        losses = criterion.losses(evaluation.summary(self.name), self.conditions)
        if losses is None:
            return
        # Only a passing test joins the queue, and so meets a condition.
        losses = losses.masked_fill(~(evaluation.verdict.margin >= 0)[:, None], torch.inf)
        rows = rows_where(losses.amin(0) < self.losses[:, -1])
        if not len(rows):
            return
        self.losses[rows], places = torch.cat([self.losses[rows], losses.T[rows]], 1).topk(_ELITE, largest=False)
        is_new, slots = places >= _ELITE, self._slots
        slots[rows] = slots[rows].gather(1, places.clamp(max=_ELITE - 1)).masked_fill_(is_new, -1)
        newcomers, which = (places[is_new] - _ELITE).unique(return_inverse=True)
        free = rows_where(slots[slots >= 0].bincount(minlength=slots.numel()) == 0)[: len(newcomers)]
        slots[rows] = slots[rows].masked_scatter_(is_new, free[which])
        self._kept.origins[free] = mutants.origins[newcomers]
        self._kept.parameters.index_copy_(0, free, mutants.parameters.index_select(0, newcomers))

    def open_places(self) -> list[int]:
        is_open = (self._arena.uncovered(self.name)[self.conditions] & self.losses[:, 0].isfinite()).tolist()
        return [place for place in self.losses[:, 0].argsort(stable=True).tolist() if is_open[place]]


@dataclass
class _Aim:
    unmet: _Unmet
    place: int
    generations: int = 0


class TestRnnSearch(Search):
    __test__ = False
    options: Any

    class Options(SearchOptions):
        targeted: bool = True
        stall: PositiveInt = 100
        """Random mutation has stalled when it takes more mutants than this to add a test to the queue."""
        generations: PositiveInt = 10
        children: PositiveInt = 1000
        """The most for one condition in one generation."""

    @classmethod
    def defaults(cls, medium: str, mutator: Mutator) -> dict[str, Any]:
        return {"children": 50} if medium == "video" else {}

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        everyone = torch.arange(len(self.mutator.originals), device=self.mutator.device)
        self._margins = arena.oracle.verdict(arena.outputs, everyone).margin
        self._tries = self._rewards = torch.empty(0, device=self.mutator.device)
        self._unmet: dict[str, _Unmet] = {}
        self._aims: list[_Aim] = []
        self._attempts: Counter[tuple[str, int]] = Counter()
        self._mutants = self._finds = 0

    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        if self._aims:
            self._breed(evaluate, size)
            return
        self._mutate_at_random(queue, evaluate, size)
        if self._mutants >= self.options.stall:
            if self.options.targeted and self._finds * self.options.stall < self._mutants:
                self._aims = self._choose_aims(-(-size // self.options.children))
            self._mutants = self._finds = 0

    def _mutate_at_random(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        """It prefers fresh entries, and those whose mutants add coverage or come close to failing."""
        fresh = self._tries.new_zeros(len(queue) - len(self._tries))
        self._tries, self._rewards = torch.cat([self._tries, fresh]), torch.cat([self._rewards, fresh])
        parents = weighted_choice((self._rewards + 1) / (self._tries + 2), size, self.generator)
        mutants, evaluation = self._run(queue[parents], evaluate)
        is_close = evaluation.verdict.margin <= self._margins[mutants.origins] / 2
        if (is_beyond := self.mutator.is_beyond_radius(mutants[rows_where(is_close)])) is not None:
            is_close[is_close.clone()] = ~is_beyond
        parents = parents[evaluation.rows]
        self._tries.index_add_(0, parents, torch.ones_like(parents, dtype=torch.float32))
        self._rewards.index_add_(0, parents, (evaluation.queued | is_close).float())
        self._mutants, self._finds = self._mutants + len(mutants), self._finds + int(evaluation.queued.sum())

    def _choose_aims(self, count: int) -> list[_Aim]:
        """The least attempted conditions, with the criteria taking turns and each one's nearest first."""
        candidates = []
        for name, unmet in list(self._unmet.items()):
            places, conditions = unmet.open_places(), unmet.conditions.tolist()
            attempts = [self._attempts[name, conditions[place]] for place in places]
            candidates += [(tried, rank, name, places[rank], unmet) for rank, tried in enumerate(attempts)]
            if all(attempts) and self.arena.uncovered(name).sum() > len(places):
                del self._unmet[name]  # It is the turn of others.
        chosen = sorted(candidates, key=lambda candidate: candidate[:3])[:count]
        self._attempts.update((name, int(unmet.conditions[place])) for *_, name, place, unmet in chosen)
        self._unmet |= {name: unmet for *_, name, _, unmet in chosen}
        return [_Aim(unmet, place) for *_, place, unmet in chosen]

    def _breed(self, evaluate: Evaluate, size: int) -> None:
        """One generation. An aim is given up when its condition is met, or its best loss has not fallen."""
        count = min(max(size // len(self._aims), 1), self.options.children)
        before = [float(aim.unmet.losses[aim.place, 0]) for aim in self._aims]
        parents = []
        for aim in self._aims:
            known = int(aim.unmet.losses[aim.place].isfinite().sum())
            parents.append(aim.unmet.elite(aim.place, integers(self.generator, known, count)))
            aim.generations += 1
        self._run(Recipes.concatenate(parents), evaluate)
        self._aims = [
            aim
            for aim, loss in zip(self._aims, before, strict=True)
            if aim.generations < self.options.generations
            and aim.unmet.losses[aim.place, 0] < loss
            and self.arena.uncovered(aim.unmet.name)[aim.unmet.conditions[aim.place]]
        ]

    def _run(self, parents: Recipes, evaluate: Evaluate) -> tuple[Recipes, Evaluation]:
        mutants = self.mutator.mutate(parents, self.generator)
        evaluation = evaluate(mutants)
        mutants = evaluation.of(mutants)
        for name in self.arena.guides if self.options.targeted else ():
            if name not in self._unmet:
                self._unmet[name] = _Unmet(self.arena, name)
            self._unmet[name].record(mutants, evaluation)
        return mutants, evaluation
