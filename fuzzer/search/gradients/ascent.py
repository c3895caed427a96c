"""The loop that the gradient methods share: many climbers, each on its way from one original."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from abstraction import Trace
from abstraction.neurons import VALUE
from fuzzer.model.gradients import Objective
from fuzzer.search.search import Arena, Evaluate, Evaluation, Search, SearchOptions
from mutators import Recipes, Steerable
from mutators.recipes import rows_where

_MOST_TOGETHER = 128


class AscentOptions(SearchOptions):
    steps: PositiveInt
    """The most that a climber takes."""


@dataclass
class Climbers:
    origins: Tensor
    changes: Tensor
    """Unrounded, so that small steps add up."""
    steps: Tensor
    notes: Tensor
    """Whatever whole numbers the method chose for each, `[B, any]`."""

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, rows: Tensor) -> "Climbers":
        return Climbers(*(getattr(self, field.name).index_select(0, rows) for field in fields(self)))

    @staticmethod
    def concatenate(parts: list["Climbers"]) -> "Climbers":
        return Climbers(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Climbers)))


class Ascent(Search):
    """A climber stops when it fails or is out of steps. Originals take turns; later turns start from random noise."""

    mutator: Steerable
    options: Any
    needs_gradient = True
    starts_with_noise: ClassVar[bool] = False
    passes = 1

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.oracle: Any = arena.oracle
        self._climbers: Climbers | None = None
        self.started = 0

    def note(self, origins: Tensor) -> Tensor:
        """The new climbers' notes."""
        return origins.new_zeros(len(origins), 0)

    @abstractmethod
    def objective(self, climbers: Climbers, logits: Tensor, neurons: Any) -> Tensor:
        """What to raise, `[B, passes]`."""

    @abstractmethod
    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        """What to add to each change, from the objective's gradients `[B, passes, width]`."""

    def observe(self, climbers: Climbers, evaluation: Evaluation) -> None:
        """Sees every evaluation, with the climbers that were run."""

    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        # A climber's last point needs no gradient.
        count = max(size * (self.options.steps + 1) // ((1 + 2 * self.passes) * self.options.steps + 1), 1)
        climbers = self._climbers or self.start(count)
        if len(climbers) < count:
            climbers = Climbers.concatenate([climbers, self.start(count - len(climbers))])
        self._climbers = climbers
        is_done = torch.zeros_like(climbers.origins, dtype=torch.bool)
        is_last = climbers.steps == self.options.steps
        try:
            for rows, advance in ((rows_where(is_last), self._finish), (rows_where(~is_last), self._climb)):
                if len(rows):
                    is_done[advance(climbers, rows, evaluate)] = True
        finally:  # The job's budget may end between the two.
            self._climbers = climbers[rows_where(~is_done)]

    def start(self, count: int) -> Climbers:
        (worker, workers), originals = self.arena.share, len(self.mutator.originals)
        own_turns = self.started + torch.arange(count, device=self.mutator.device)
        self.started += count
        turns, rounds = own_turns * workers + worker, own_turns * workers // originals
        # Where only an original's own climbers can share a forward pass, it starts twice as many each time round.
        litters = (2 ** (rounds + 1).log2().long()).clamp_(max=_MOST_TOGETHER if self.mutator.litter > 1 else 1)
        origins = (own_turns // litters * workers + worker) % originals
        is_noisy = (turns >= originals) | self.starts_with_noise
        changes = self.mutator.confine(origins, self.first_noise(origins) * is_noisy[:, None])
        return Climbers(origins, changes, torch.zeros_like(origins), self.note(origins))

    def first_noise(self, origins: Tensor) -> Tensor:
        return self.mutator.random_changes(origins, self.generator)

    def labels(self, climbers: Climbers) -> Tensor:
        return self.oracle.labels.index_select(0, climbers.origins)

    def normalised(self, climbers: Climbers, gradients: Tensor) -> Tensor:
        """Divided by their root mean square."""
        sizes = self.mutator.sizes(climbers.origins)[:, None]
        return gradients / (gradients.norm(dim=1, keepdim=True) / sizes.sqrt() + 1e-5)

    def _finish(self, climbers: Climbers, rows: Tensor, evaluate: Evaluate) -> Tensor:
        chosen = climbers[rows]
        evaluation = evaluate(self.mutator.recipes(chosen.origins, chosen.changes))
        self.observe(chosen[evaluation.rows], evaluation)
        return rows[evaluation.rows]

    def _climb(self, climbers: Climbers, rows: Tensor, evaluate: Evaluate) -> Tensor:
        chosen = climbers[rows]

        def values(within: Tensor, outputs: Tensor, neurons: Trace | None) -> Tensor:
            return self.objective(chosen[within], self.oracle.logits(outputs), neurons)

        evaluation = evaluate(self.mutator.recipes(chosen.origins, chosen.changes), Objective(values, self.passes))
        rows, run = rows[evaluation.rows], chosen[evaluation.rows]
        self.observe(run, evaluation)
        if evaluation.gradients is not None:
            gradients = evaluation.gradients.nan_to_num_(0, 0, 0).mul_(self.mutator.units)
            moves = self.move(run, self.oracle.logits(evaluation.outputs), gradients).nan_to_num_(0, 0, 0)
            climbers.changes.index_copy_(0, rows, self.mutator.confine(run.origins, moves.add_(run.changes)))
            climbers.steps[rows] += 1
        return rows[evaluation.verdict.failed]


def neuron_sum(neurons: Trace, picks: Tensor) -> Tensor:
    """Of the unscaled outputs of each row's `picks`."""
    return neurons.states[..., VALUE].gather(1, picks).sum(1)
