"""What every search has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fuzzer.model.calling import Outputs
from fuzzer.oracles import Oracle, Verdict
from fuzzer.store.records import Lead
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


@dataclass
class Arena:
    """What a search may know."""

    mutator: Mutator
    generator: torch.Generator
    """All randomness must come from here, so that a seeded run repeats."""
    oracle: Oracle
    outputs: Outputs
    """The model's, for the originals."""
    leads: list[Lead]
    solved: list[tuple[int, int, bool]]
    """The origin, outcome and `is_chosen` of each failure that any worker has stored. It only grows."""
    share: tuple[int, int] = (0, 1)
    """This worker's number, and how many there are."""


class Search(ABC):
    """Decides what to try next. `evaluate` alone runs the model, counts and records."""

    def __init__(self, arena: Arena) -> None:
        self.arena, self.mutator, self.generator = arena, arena.mutator, arena.generator

    def new_leads(self) -> list[Lead]:
        """Called after each job. What it returns is stored, and is in `arena.leads` after a resume."""
        return []

    @abstractmethod
    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        """Evaluates about `size` mutants. The queue starts with the originals, and only grows."""
