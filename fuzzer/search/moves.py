"""The ways to change a recipe, each drawn as often as it has lately paid."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from mutators import Mutator, Recipes
from mutators.recipes import weighted_choice

_MEMORY = 0.9
# An untried move counts as this many average tries, and none is ever given up entirely.
_PRIOR_TRIES, _LEAST_MERIT = 30, 0.03


class Moves:
    """Every operator in each of the mutator's three manners, and borrowing. Each purpose keeps its own record."""

    def __init__(self, mutator: Mutator, generator: torch.Generator, shunned: Sequence[tuple[str, ...]]) -> None:
        """`shunned` lists, for each purpose, the operators that it never uses."""
        self._mutator, self._generator = mutator, generator
        self._manners = (mutator.apply, mutator.push, mutator.refine)
        is_on = mutator.operator_weights() > 0
        allowed = is_on & is_on.new_tensor([[name not in names for name in mutator.operators] for names in shunned])
        self._is_allowed = torch.cat([allowed.repeat(1, len(self._manners)), allowed.any(1, keepdim=True)], 1).float()
        self._firsts = len(is_on) * torch.arange(len(self._manners) + 1, device=mutator.device)
        self._tries, self._gains = torch.zeros(2, *self._is_allowed.shape, device=mutator.device)

    def draw(self, purpose: int, count: int) -> Tensor:
        tries, gains = self._tries[purpose], self._gains[purpose]
        average = (gains.sum() + 1e-9) / (tries.sum() + 1)
        merit = (gains / average + _PRIOR_TRIES) / (tries + _PRIOR_TRIES)
        return weighted_choice((merit.square() + _LEAST_MERIT) * self._is_allowed[purpose], count, self._generator)

    def make(self, parents: Recipes, donors: Recipes, moves: Tensor) -> Recipes:
        """`moves` must be sorted."""
        bounds = torch.searchsorted(moves, self._firsts).tolist()
        operators = moves % len(self._mutator.operators)
        children = [
            manner(parents[start:stop], operators[start:stop], self._generator)
            for manner, (start, stop) in zip(self._manners, pairwise(bounds), strict=True)
            if stop > start
        ]
        if bounds[-1] < len(moves):
            children.append(self._mutator.borrow(parents[bounds[-1] :], donors[bounds[-1] :], self._generator))
        return Recipes.concatenate(children)

    def credit(self, purposes: Tensor, moves: Tensor, gains: Tensor) -> None:
        places = torch.add(moves, purposes, alpha=self._tries.shape[1])
        self._tries.mul_(_MEMORY).view(-1).index_add_(0, places, torch.ones_like(gains))
        self._gains.mul_(_MEMORY).view(-1).index_add_(0, places, gains)
