"""What every search has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fuzzer.model.calling import Outputs
from fuzzer.oracles import Verdict
from mutators import Mutator, Recipes


@dataclass(frozen=True)
class Evaluation:
    """How the mutants did. Near the end of a job's budget, only some of those asked for are run."""

    rows: Tensor
    """Which of the recipes each entry belongs to."""
    outputs: Outputs
    verdict: Verdict
    queued: Tensor
    """Whether the mutant added coverage, and so joined the queue."""


Evaluate = Callable[[Recipes], Evaluation]


class Search(ABC):
    """Decides what to try next. `evaluate` alone runs the model, counts and records."""

    def __init__(self, mutator: Mutator, generator: torch.Generator) -> None:
        """All randomness must come from `generator`, so that a seeded run repeats."""
        self.mutator = mutator
        self.generator = generator

    @abstractmethod
    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        """Evaluates about `size` mutants. The queue starts with the originals, and only grows."""
