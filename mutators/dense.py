"""Mutants that may differ from their original in every value, within a radius: images, video and audio."""

import math
from abc import abstractmethod
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from mutators.batch import FULL_SCALE, Batch, Items, batchable
from mutators.image.budget import are_photos
from mutators.mutator import Description, MutationOptions, Mutator, MutatorError, Part, Steerable, split_by_key
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, rows_where, uniform

# Rounding may carry a mutant over the bound. It is then pulled in a little, and at last rounded toward its original.
_TRIES_AT_ROUNDING = 3
_UNBOUNDED_NOISE = 0.02
_MOST_VALUES = 2**32


class DenseMutator(Mutator):
    """A recipe is each value's change, in whole levels. It serves any medium of uint8 or int16 values."""

    def __init__(self, originals: Items, options: Any, device: torch.device, material: Any = None) -> None:
        super().__init__(originals, options, device, material)
        arrays = [np.asarray(original) for original in originals]
        self.shapes = [array.shape for array in arrays]
        self.width = max(array.size for array in arrays)
        if len(arrays) * self.width > _MOST_VALUES:
            raise MutatorError(
                f"This strategy pads every seed to the largest, and that makes over {_MOST_VALUES:,} values. "
                "Leave out the largest seeds, or use 'strategy: auto'."
            )
        padded = np.stack([np.pad(array.reshape(-1), (0, self.width - array.size)) for array in arrays])
        self._values = torch.from_numpy(padded).to(device)
        self._sizes = torch.tensor([array.size for array in arrays], device=device)
        self._norms = torch.stack([row.float().norm() for row in self._values])
        self._scale, self._is_ragged = FULL_SCALE[self._values.dtype], len(set(self.shapes)) > 1
        self._group_of = torch.empty_like(self._sizes)
        for group, rows in enumerate(batchable(arrays)):
            self._group_of[rows] = group
        self._noise = NoiseBank(self.width, device)

    def _clipped(self, origins: Tensor, levels: Tensor) -> Tensor:
        """Changes that leave each value in its valid range, and the padding alone. It works in place."""
        values, limits = self._values.index_select(0, origins).float(), torch.iinfo(self._values.dtype)
        levels = levels.add_(values).clamp_(limits.min, limits.max).sub_(values)
        if self._is_ragged:
            levels *= torch.arange(self.width, device=self.device) < self._sizes[origins, None]
        return levels

    def _normal(self, count: int, generator: torch.Generator) -> Tensor:
        return self._noise.normal(NoiseBank.draw(generator, count), self.width)

    def _relative_l2(self, recipes: Recipes) -> Tensor:
        return recipes.parameters.norm(dim=1) / self._norms[recipes.origins].clamp(min=1)

    def parts(self) -> list[Part]:
        return [Part(range(self.width), is_continuous=True)]

    def scaled(self, recipes: Recipes, factors: Tensor) -> Recipes:
        return Recipes(recipes.origins, (recipes.parameters * factors).round_())

    def groups(self, recipes: Recipes) -> list[Tensor]:
        return split_by_key(self._group_of[recipes.origins]) if self._is_ragged else super().groups(recipes)

    def render(self, recipes: Recipes) -> Batch:
        mutants = recipes.parameters.add(self._values.index_select(0, recipes.origins)).short().to(self._values.dtype)
        if self._values.dtype == torch.int16:
            lengths = self._sizes[recipes.origins].cpu()
            return Batch(mutants[:, : int(lengths.max())], lengths)
        shape = self.shapes[int(recipes.origins[0]) if self._is_ragged else 0]
        return Batch(mutants[:, : math.prod(shape)].unflatten(1, shape))

    def describe(self, recipes: Recipes) -> list[Description]:
        (operator,) = self.operators
        changes = recipes.parameters.abs()
        columns = (changes.count_nonzero(1).tolist(), changes.amax(1).tolist(), self._relative_l2(recipes).tolist())
        return [
            {operator: {"values": count, "largest": round(largest), "relative_l2": float(f"{norm:.4g}")}}
            if count
            else {}
            for count, largest, norm in zip(*columns, strict=True)
        ]

    @abstractmethod
    def distance(self, recipes: Recipes) -> Tensor:
        """The change's size, as a share of the radius."""


class NoiseOptions(MutationOptions):
    variance: tuple[PositiveFloat, PositiveFloat] = (0.005, 0.02)
    """For values in 0..1."""
    radius: PositiveFloat = 0.005
    """Of the change's L2 norm over the number of changed values."""


class NoiseMutator(DenseMutator):
    """testRNN's: each application adds Gaussian noise. A mutant may leave the radius, and cannot fail out there."""

    Options = NoiseOptions
    options: NoiseOptions
    operators = {"gaussian_noise": 1.0}  # noqa: RUF012

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        return {"variance": (0.0001, 0.001), "radius": 0.1} if np.ndim(originals[0]) == 4 else {}

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        low, high = self.options.variance
        deviations = (low + (high - low) * uniform(generator, len(recipes), 1)).sqrt_() * self._scale
        levels = self._normal(len(recipes), generator).mul_(deviations).round_().add_(recipes.parameters)
        return Recipes(recipes.origins, self._clipped(recipes.origins, levels))

    def distance(self, recipes: Recipes) -> Tensor:
        changed = recipes.parameters.sign().abs_().sum(1).clamp_(min=1)
        return recipes.parameters.norm(dim=1) / changed / (self._scale * self.options.radius)

    def is_beyond_radius(self, recipes: Recipes) -> Tensor:
        return self.distance(recipes) > 1


class GradientOptions(MutationOptions):
    norm: Literal["relative_l2", "linf"] = "relative_l2"
    radius: PositiveFloat | None = 0.02
    """`linf` is for values in 0..1, or samples in -1..1."""


class GradientMutator(DenseMutator, Steerable):
    """For the gradient methods. The bound holds for the rounded values, which are the ones that the model sees."""

    Options = GradientOptions
    options: GradientOptions
    operators = {"gradient": 1.0}  # noqa: RUF012
    chosen = ("gradient",)

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        if paper in ("fgsm", "bim"):
            if np.ndim(originals[0]) == 1:
                # As loud as noise at 30 dB below a typical clip.
                loudness = np.median([np.std(np.asarray(clip) / 32768) for clip in originals])
                return {"norm": "linf", "radius": max(float(f"{loudness / 32:.2g}"), 1 / 32768)}
            return {"norm": "linf", "radius": 8 / 255 if are_photos(originals) else 0.1}
        return {"radius": None} if paper in ("deepxplore", "deepfool") else {}

    @property
    def reach(self) -> float:
        return (self.options.radius if self.options.norm == "linf" else None) or _UNBOUNDED_NOISE

    def sizes(self, origins: Tensor) -> Tensor:
        return self._sizes[origins]

    def confine(self, origins: Tensor, changes: Tensor) -> Tensor:
        levels, radius = self._clipped(origins, changes * self._scale), self.options.radius
        if radius is not None and self.options.norm == "linf":
            largest = math.floor(radius * self._scale + 1e-6)
            levels.clamp_(-largest, largest)
        elif radius is not None:
            levels *= self._room(origins, levels).clamp_(max=1)
        return levels.div_(self._scale)

    def recipes(self, origins: Tensor, changes: Tensor) -> Recipes:
        exact = changes * self._scale
        levels = exact.round()
        if self.options.radius is not None and self.options.norm == "relative_l2":
            rows = torch.arange(len(origins), device=self.device)
            for tries_left in range(_TRIES_AT_ROUNDING, -1, -1):
                room = self._room(origins[rows], levels[rows])
                over = rows_where(room[:, 0] < 1)
                rows = rows[over]
                exact[rows] *= 0.995 * room[over]
                levels[rows] = exact[rows].round_() if tries_left else exact[rows].trunc_()
        return Recipes(origins, levels)

    def _room(self, origins: Tensor, levels: Tensor) -> Tensor:
        """By how much each change could grow and stay strictly inside the L2 bound, `[B, 1]`."""
        bound = (1 - 1e-5) * (self.options.radius or 0) * self._norms[origins, None]
        return bound / levels.norm(dim=1, keepdim=True).clamp_(min=1e-12)

    def random_changes(self, origins: Tensor, generator: torch.Generator) -> Tensor:
        if self.options.norm == "linf":
            return (2 * uniform(generator, len(origins), self.width) - 1) * self.reach
        typical = self._norms[origins] / self._sizes[origins].sqrt() / self._scale
        return self._normal(len(origins), generator) * (typical * (self.options.radius or _UNBOUNDED_NOISE))[:, None]

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        changes = recipes.parameters / self._scale + self.random_changes(recipes.origins, generator)
        return self.recipes(recipes.origins, self.confine(recipes.origins, changes))

    def uses(self, recipes: Recipes, operators: tuple[str, ...]) -> Tensor:
        return recipes.parameters.any(1)

    def distance(self, recipes: Recipes) -> Tensor:
        """Without a radius, the norm itself."""
        is_l2 = self.options.norm == "relative_l2"
        size = self._relative_l2(recipes) if is_l2 else recipes.parameters.abs().amax(1) / self._scale
        return size / (self.options.radius or 1)
