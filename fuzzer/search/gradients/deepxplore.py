"""DeepXplore (Pei et al., 2017): drives one of several models away from the others, and wakes a neuron in each."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from abstraction import Trace
from fuzzer.errors import UserError
from fuzzer.search.gradients import constraints
from fuzzer.search.gradients.ascent import AscentOptions, Climbers, neuron_sum
from fuzzer.search.gradients.neurons import NeuronAscent
from fuzzer.search.search import Arena
from mutators import Mutator
from mutators.image.budget import are_photos
from mutators.recipes import integers


class DeepXplore(NeuronAscent):
    needs_peers = True

    class Options(AscentOptions):
        steps: PositiveInt = 20
        step: PositiveFloat = 10 / 255
        lambda1: NonNegativeFloat = 1.0
        lambda2: NonNegativeFloat = 0.1
        target: int | None = None
        """The model to drive away: 0 is `model`, and 1 the first peer. By default each climber draws one."""
        constraint: Literal["lighting", "occlusion", "blackout", "none"] = "none"
        patch: tuple[PositiveInt, PositiveInt] | None = None
        """Its height and width; by default 10 x 10, or 6 x 6 for a blackout in a small image."""

    @classmethod
    def defaults(cls, medium: str, mutator: Mutator) -> dict[str, Any]:
        by_medium: dict[str, dict[str, Any]] = {"tabular": {"step": 0.1, "lambda1": 2}, "audio": {"step": 1e-4}}
        if medium in by_medium:
            return by_medium[medium]
        # A patch is too small to matter in a photo, and elsewhere the gradient's mean is too small to change the light.
        return {"constraint": "lighting" if are_photos(mutator.originals) else "occlusion"}

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        owners = [
            name.partition(".")[0] for name, (layer, _) in arena.neurons.layers.items() for _ in range(layer.width)
        ]
        self._models = self.oracle.logits(arena.outputs).shape[1]
        self._owns = torch.tensor([[owner == str(model) for owner in owners] for model in range(self._models)])
        self._owns = self._owns.to(self.mutator.device)
        options, originals = self.options, self.mutator.originals
        if not 0 <= (options.target or 0) < self._models:
            raise UserError(f"'search.target' is {options.target}, and the models are numbered 0..{self._models - 1}.")
        if options.constraint != "none":
            if originals[0].ndim < 3:  # type: ignore[union-attr]
                raise UserError(f"The constraint {options.constraint!r} is for images. Use 'none'.")
            self._is_photo = are_photos(originals)
            side = 6 if options.constraint == "blackout" and not self._is_photo else 10
            self._patches = constraints.Patches(originals, options.patch or (side, side), self.mutator.device)

    def note(self, origins: Tensor) -> Tensor:
        """The model to drive away, a draw for the patch, and one neuron of each model: an inactive one if possible."""
        count, target = len(origins), self.options.target
        targets = integers(self.generator, self._models, count) if target is None else torch.full_like(origins, target)
        chances = self._owns * (self.inactive() + 1e-9)
        picks = torch.multinomial(chances, count, replacement=True, generator=self.generator)
        return torch.stack([targets, integers(self.generator, 2**30, count), *picks], 1)

    def objective(self, climbers: Climbers, logits: Tensor, neurons: Trace) -> Tensor:
        own = logits[torch.arange(len(logits), device=logits.device), :, self.labels(climbers)]
        apart = own.sum(1, keepdim=True) - (1 + self.options.lambda1) * own.gather(1, climbers.notes[:, :1])
        return apart + self.options.lambda2 * neuron_sum(neurons, climbers.notes[:, 2:])[:, None]

    def first_noise(self, origins: Tensor) -> Tensor:
        """Noise would break a constraint, and the neurons that are drawn make each turn different anyway."""
        return torch.zeros(len(origins), self.mutator.width, device=origins.device)

    def move(self, climbers: Climbers, logits: Tensor, gradients: Tensor) -> Tensor:
        direction, constraint = self.normalised(climbers, gradients[:, 0]), self.options.constraint
        if constraint == "lighting":
            direction = constraints.lighting(direction, self.mutator.sizes(climbers.origins), self._is_photo)
        elif constraint == "occlusion":
            direction = direction * self._patches.masks(climbers.origins, climbers.notes[:, 1])
        elif constraint == "blackout":
            draws = integers(self.generator, 2**30, len(climbers))
            direction = constraints.blackout(direction, self._patches.masks(climbers.origins, draws))
        return self.options.step * direction
