"""DeepStellar's loop (Du et al., 2019), with many queue entries to a batch."""

import torch
from torch import Tensor

from fuzzer.search.search import Arena, Evaluate, Search
from mutators import Recipes
from mutators.recipes import uniform

MUTANTS_PER_PICK = 20
_FIRST_CHANCE, _LEAST_CHANCE = 0.8, 0.2


class DeepStellarSearch(Search):
    """Cycles through the queue. An entry's chance of being picked falls when its mutants add no coverage."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._chances = torch.empty(0, device=self.mutator.device)
        self._picks = torch.empty(0, device=self.mutator.device)
        self._due = torch.empty(0, dtype=torch.int64, device=self.mutator.device)
        self._reached = 0

    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        picked = self._pick(len(queue), -(-size // MUTANTS_PER_PICK))
        parents = picked.repeat_interleave(MUTANTS_PER_PICK)[:size]
        evaluation = evaluate(self.mutator.mutate(queue[parents], self.generator))
        tried = parents.index_select(0, evaluation.rows)
        fruit = torch.zeros_like(self._picks).index_add_(0, tried, evaluation.queued.float())
        self._picks.index_add_(0, picked, torch.ones_like(picked, dtype=torch.float32))
        lowered = (_FIRST_CHANCE - self._picks[picked] / 5).clamp_(min=_LEAST_CHANCE)
        self._chances[picked] = torch.where(fruit[picked] > 0, self._chances[picked], lowered)

    def _pick(self, entries: int, count: int) -> Tensor:
        if fresh := entries - len(self._picks):
            self._chances = torch.cat([self._chances, self._chances.new_full((fresh,), _FIRST_CHANCE)])
            self._picks = torch.cat([self._picks, self._picks.new_zeros(fresh)])
        while len(self._due) < count:
            # A cycle goes on through the entries that were added meanwhile, and only then starts again.
            start = self._reached % entries
            # Shuffled, or workers and resumed campaigns would all go over the same entries together.
            ahead = start + torch.randperm(entries - start, generator=self.generator, device=self._due.device)
            taken = ahead[uniform(self.generator, len(ahead)) < self._chances[ahead]]
            self._due, self._reached = torch.cat([self._due, taken]), entries
        picked, self._due = self._due[:count], self._due[count:]
        return picked
