"""What every search has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from abstraction import Criterion, Trace
from fuzzer.config import Section
from fuzzer.model.calling import Outputs
from fuzzer.model.gradients import Objective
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
    summary: Callable[[str], Trace]
    """What the named criterion made of the traces."""
    gradients: Tensor | None = None
    """Of the objective's values by the flattened input, `[B, passes, width]`. None if the budget had no room."""

    def of(self, recipes: Recipes) -> Recipes:
        """Those of the recipes that were run, in the order of the entries here."""
        is_whole = torch.equal(self.rows, torch.arange(len(recipes), device=self.rows.device))
        return recipes if is_whole else recipes[self.rows]


class Evaluate(Protocol):
    def __call__(self, recipes: Recipes, objective: Objective | None = None) -> Evaluation: ...


class SearchOptions(Section):
    """What `search` in the configuration may hold. Each search adds its own."""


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
    options: Any = None
    guides: Mapping[str, Criterion] = field(default_factory=dict)
    uncovered: Any = None
    """A function from a guide's name to which of its features the queue lacks, as a mask."""
    neurons: Any = None
    """The model's `abstraction.neurons.Neurons`."""


class Search(ABC):
    """Decides what to try next. `evaluate` alone runs the model, counts and records."""

    Options: ClassVar[type[SearchOptions]] = SearchOptions
    needs_gradient: ClassVar[bool] = False
    needs_peers: ClassVar[bool] = False

    def __init__(self, arena: Arena) -> None:
        self.arena, self.mutator, self.generator = arena, arena.mutator, arena.generator
        self.options = arena.options

    @classmethod
    def defaults(cls, medium: str, mutator: Mutator) -> dict[str, Any]:
        """Options that suit these inputs."""
        return {}

    def new_leads(self) -> list[Lead]:
        """Called after each job. What it returns is stored, and is in `arena.leads` after a resume."""
        return []

    @abstractmethod
    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        """Evaluates about `size` mutants. The queue starts with the originals, and only grows."""
