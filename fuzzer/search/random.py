"""The baseline: random mutants of the originals, with no feedback."""

import torch

from fuzzer.search.search import Evaluate, Search
from mutators import Mutator, Recipes
from mutators.recipes import integers

_MOST_OPERATORS = 3


def random_mutants(mutator: Mutator, generator: torch.Generator, count: int) -> Recipes:
    """Random originals after one, two or three random operators, in equal parts."""
    origins = integers(generator, len(mutator.originals), -(-count // mutator.litter))
    recipes = mutator.unchanged(origins.repeat_interleave(mutator.litter)[:count])
    finished = []
    for remaining in range(_MOST_OPERATORS, 0, -1):
        recipes = mutator.mutate(recipes, generator)
        done = len(recipes) // remaining
        finished.append(recipes[:done])
        recipes = recipes[done:]
    return Recipes.concatenate(finished)


class RandomSearch(Search):
    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        evaluate(random_mutants(self.mutator, self.generator, size))
