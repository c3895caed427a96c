"""FGSM, BIM and DeepFool as campaigns. `mutators.attacks` has them as plain functions."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from fuzzer.search.gradients.ascent import Ascent, AscentOptions, Climbers
from fuzzer.search.search import Arena
from mutators.attacks import OVERSHOOT, gaps_to, nearest_rivals, step_to_boundary


class Bim(Ascent):
    class Options(AscentOptions):
        steps: PositiveInt = 10
        step: PositiveFloat = 0.2
        """As a share of the radius."""

    def objective(self, climbers: Climbers, logits: Tensor, neurons: Any) -> Tensor:
        return cross_entropy(logits, self.labels(climbers), reduction="none")[:, None]

    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        return gradients[:, 0].sign_() * (self.options.step * self.mutator.reach)


class Fgsm(Bim):
    class Options(Bim.Options):
        steps: Literal[1] = 1
        step: PositiveFloat = 1.0


class DeepFool(Ascent):
    class Options(AscentOptions):
        steps: PositiveInt = 50
        candidates: Annotated[int, Field(ge=2, le=16)] = 10
        """The original's likeliest classes, its own included. Each of the others takes a backward pass a step."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        logits = self.oracle.logits(arena.outputs)
        self._rivals = nearest_rivals(logits, self.oracle.labels, self.options.candidates - 1)
        self.passes = self._rivals.shape[1]

    def objective(self, climbers: Climbers, logits: Tensor, neurons: Any) -> Tensor:
        return gaps_to(logits, self.labels(climbers), torch.index_select(self._rivals, 0, climbers.origins))

    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        return (1 + OVERSHOOT) * step_to_boundary(self.objective(climbers, logits, None), gradients)
