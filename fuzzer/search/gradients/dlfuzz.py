"""DLFuzz (Guo et al., 2018): toward the runner-up classes, and a few chosen neurons."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from abstraction import Trace
from abstraction.neurons import SCALED
from fuzzer.search.gradients.ascent import AscentOptions, Climbers, neuron_sum
from fuzzer.search.gradients.neurons import NeuronAscent
from fuzzer.search.search import Arena, Evaluation
from mutators import Mutator
from mutators.attacks import nearest_rivals
from mutators.image.budget import are_photos
from mutators.recipes import rows_where, uniform

OFTEN, RARELY, HEAVY, NEAR = 1, 2, 3, 4
_ABOVE, _BELOW = 0.25, 0.2
_WORTHY_GAIN = 0.01


class DLFuzz(NeuronAscent):
    class Options(AscentOptions):
        steps: PositiveInt = 5
        step: PositiveFloat = 0.02
        classes: PositiveInt = 4
        neurons: PositiveInt = 10
        weight: NonNegativeFloat = 1.0
        """The neurons', beside the classes'."""
        strategies: Annotated[
            list[Literal[1, 2, 3, 4]], Field(min_length=1), BeforeValidator(lambda given: np.ravel(given).tolist())
        ] = [1]  # noqa: RUF012

    @classmethod
    def defaults(cls, medium: str, mutator: Mutator) -> dict[str, Any]:
        is_photo = medium in ("image", "video") and are_photos(mutator.originals)
        return {"steps": 3, "step": 0.5 / 255} if is_photo else {}

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._rivals = nearest_rivals(self.oracle.logits(arena.outputs), self.oracle.labels, self.options.classes)
        weights = arena.neurons.incoming_weights()
        self._is_heavy = weights >= weights.topk(max(len(weights) // 10, 1)).values[-1]
        self._activations = torch.zeros_like(weights)
        self._each = min(max(self.options.neurons // len(self.options.strategies), 1), len(weights))
        self._lacking = self.inactive().clone()
        self._requeued: list[Climbers] = []

    def start(self, count: int) -> Climbers:
        requeued, self._requeued = self._requeued, []
        return Climbers.concatenate([*requeued, super().start(max(count - sum(map(len, requeued)), 0))])

    def note(self, origins: Tensor) -> Tensor:
        """A draw for each climber, from which its neurons follow."""
        return torch.randint(2**30, (len(origins), 1), generator=self.generator, device=origins.device)

    def pick(self, strategy: int, climbers: Climbers, scaled: Tensor) -> Tensor:
        """Each climber's neurons under one strategy, `[B, m]`. Its luck stays the same over its steps."""
        luck = self._luck(climbers.notes + strategy * 7919, scaled.shape[1])
        if strategy != NEAR:
            counts = self._activations
            weights = {OFTEN: counts, RARELY: counts.max() - counts, HEAVY: self._is_heavy.float()}[strategy]
            return ((weights + 1e-9) / luck).topk(self._each).indices
        gap = scaled - self.coverage.threshold
        sides = (((gap > 0) & (gap < _ABOVE), self._each // 2), ((gap <= 0) & (gap > -_BELOW), -(-self._each // 2)))
        return torch.cat([((is_near + 1e-9) / luck).topk(count).indices for is_near, count in sides], 1)

    def objective(self, climbers: Climbers, logits: Tensor, neurons: Trace) -> Tensor:
        scaled = neurons.states[..., SCALED].detach()
        picks = torch.cat([self.pick(strategy, climbers, scaled) for strategy in self.options.strategies], 1)
        own, rivals = logits.gather(1, self.labels(climbers)[:, None]), logits.gather(1, self._rivals[climbers.origins])
        return rivals.sum(1, keepdim=True) - own + self.options.weight * neuron_sum(neurons, picks)[:, None]

    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        return self.options.step * self.normalised(climbers, gradients[:, 0])

    def observe(self, climbers: Climbers, evaluation: Evaluation) -> None:
        active = self.coverage.reached(evaluation.summary(self.guide)).float()
        self._activations += active.sum(0)
        gains = active @ self._lacking.float() / len(self._lacking)
        self._lacking = self.inactive().clone()
        worthy = climbers[rows_where(evaluation.queued & (gains > _WORTHY_GAIN / max(self.started, 1)))]
        if len(worthy):
            self._requeued.append(Climbers(worthy.origins, worthy.changes, worthy.steps * 0, self.note(worthy.origins)))

    def _luck(self, draws: Tensor, count: int) -> Tensor:
        """Exponential variates. Dividing weights by them, the largest are a weighted sample without replacement."""
        if not hasattr(self, "_variates"):
            self._variates = -(1 - uniform(self.generator, 2**16 + count)).log_()
        return self._variates.unfold(0, count, 1)[draws[:, 0] % 2**16]
