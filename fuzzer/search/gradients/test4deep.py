"""Test4Deep (Yu et al., 2022): all inactive neurons at once, away from the original's answer, with a penalty."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from abstraction.neurons import VALUE
from fuzzer.search.gradients.ascent import AscentOptions, Climbers
from fuzzer.search.gradients.neurons import NeuronAscent
from fuzzer.search.search import Arena
from mutators import Mutator


class Test4Deep(NeuronAscent):
    __test__ = False
    # At the original itself, neither distance in the objective has a direction.
    starts_with_noise = True

    class Options(AscentOptions):
        steps: PositiveInt = 50
        step: PositiveFloat = 0.005
        lambda1: NonNegativeFloat = 0.5
        lambda2: NonNegativeFloat = 0.1

    @classmethod
    def defaults(cls, medium: str, mutator: Mutator) -> dict[str, Any]:
        return {"step": 0.1, "lambda2": 0.5} if medium == "tabular" else {}

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._probabilities = self.oracle.logits(arena.outputs).softmax(1)

    def objective(self, climbers: Climbers, logits: Tensor, neurons: Any) -> Tensor:
        pushed = neurons.states[..., VALUE] @ self.inactive().float()
        moved = (logits.softmax(1) - self._probabilities[climbers.origins]).norm(dim=1)
        return (self.options.lambda1 * pushed + moved)[:, None]

    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        # The penalty's gradient needs no backward pass.
        outward = climbers.changes / climbers.changes.norm(dim=1, keepdim=True).clamp_(min=1e-12)
        return self.options.step * self.normalised(climbers, gradients[:, 0] - self.options.lambda2 * outward)
