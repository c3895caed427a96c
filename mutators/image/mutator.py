"""Images: DeepStellar's operators and budget, and JPEG compression.

A recipe's transforms turn its original into a reference. Noise and pixel changes then alter that reference
in fewer than 2% of its values, or by at most 75 levels everywhere.
"""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mutators.batch import Batch, Items, batchable
from mutators.dials import AroundOne, AroundZero, Dials, Range
from mutators.image.blur import BLURS, BlurredOriginals
from mutators.image.jpeg import jpeg
from mutators.image.warp import warp
from mutators.mutator import Description, MutationOptions, Mutator, split_by_key
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, integers, rows_where, uniform

# A recipe's columns. The first eleven are also the operators' numbers; the twelfth operator changes pixels.
TRANSLATE, SCALE, SHEAR, ROTATE, CONTRAST, BRIGHTNESS, BLUR, JPEG, GAUSSIAN, SPECKLE, SALT, DRAW, SLOTS = range(13)
TRANSFORMS = GAUSSIAN
PIXELS = DRAW

_MOST_SLOTS = 64
_MOST_PIXELS_AT_ONCE = 9
_SALT_SHARE = 0.004
_MILDEST_JPEG = 95
_SMALLEST_PHOTO = 96
_MOST_BYTES_OF_BLURS = 2**29


class ImageOptions(MutationOptions):
    """The defaults are DeepStellar's ranges, for pixels in 0..255."""

    combine: bool = True
    """Whether transforms may share a recipe. Otherwise a lineage gets one."""
    translate: AroundZero = (-3, 2)
    scale: AroundOne = (0.8, 1.0)
    shear: AroundZero = (-0.5, 0.4)
    rotate: AroundZero = (-30, 29)
    contrast: AroundOne = (0.6, 1.1)
    brightness: AroundZero = (-20, 19)
    jpeg: Annotated[int, Field(ge=1, le=_MILDEST_JPEG)] | None = None
    """The lowest quality."""
    gaussian_noise: Annotated[float, Field(ge=0)] = math.sqrt(0.1)
    """The largest standard deviation."""
    speckle: Annotated[float, Field(ge=0)] = 1.0
    """The largest standard deviation, relative to the pixel's value."""
    changed_share: Annotated[float, Field(ge=0, le=1)] = 0.02
    largest_change: Annotated[int, Field(ge=0, le=255)] = 75


class ImageMutator(Mutator):
    """For uint8 originals `[C, H, W]`, of one size or many."""

    medium = "image"
    Options = ImageOptions
    options: ImageOptions

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        if paper is not None:
            return {"combine": False}
        side = float(np.median([min(np.shape(originals[group[0]])[-2:]) for group in batchable(originals)]))
        if side < _SMALLEST_PHOTO:
            return {}
        # What a camera, its holder and a file format do to a photo. DeepStellar's ranges are made for
        # digits: at this size its shift and Gaussian noise would be invisible, and its speckle glaring.
        shift = round(0.08 * side)
        return {
            "translate": (-shift, shift),
            "scale": (0.8, 1.2),
            "shear": (-0.2, 0.2),
            "rotate": (-15, 15),
            "contrast": (0.6, 1.25),
            "brightness": (-30, 30),
            "jpeg": 25,
            "gaussian_noise": 8.0,
            "speckle": 0.08,
        }

    def __init__(self, originals: Items, options: ImageOptions, device: torch.device) -> None:
        super().__init__(originals, options, device)
        rests = {"translate": 0, "scale": 1, "shear": 0, "rotate": 0, "contrast": 1, "brightness": 0}
        ranges = {
            name: Range(getattr(options, name)[0], rest, getattr(options, name)[1]) for name, rest in rests.items()
        }
        ranges |= {"blur": Range(0, 0, 1), "jpeg": Range(_MILDEST_JPEG, _MILDEST_JPEG, options.jpeg or _MILDEST_JPEG)}
        self._dials = Dials(ranges, device)
        # The three noises are one of DeepStellar's operators, so together they are drawn as often as one.
        self.operators = self._dials.movable | {
            "gaussian_noise": (options.gaussian_noise > 0) / 3,
            "speckle": (options.speckle > 0) / 3,
            "salt_and_pepper": 1 / 3,
            "pixels": 1.0,
        }
        self._transform_probability = float(self.operator_weights()[:TRANSFORMS].sum())
        self._blur_shares = torch.tensor([0.0, *(blur.share for blur in BLURS)], device=device)

        sizes = [np.size(original) for original in originals]
        remember = sum(sizes) * (len(BLURS) + 1) <= _MOST_BYTES_OF_BLURS
        self._stacks: list[BlurredOriginals] = []
        self._stack_of, self._place_in_stack = torch.empty(2, len(originals), dtype=torch.int64, device=device)
        for rows in batchable(originals):
            self._stack_of[rows] = len(self._stacks)
            self._place_in_stack[rows] = torch.arange(len(rows), device=device)
            stack = torch.from_numpy(np.stack([originals[row] for row in rows])).to(device)
            self._stacks.append(BlurredOriginals(stack, remember))
        self.litter = 1 if len(self._stacks) == 1 else 8
        self._noise = NoiseBank(max(sizes) + 1, device)
        self._slots = min(max(self._most_changed(max(sizes)), 1), _MOST_SLOTS)
        self.width = SLOTS + 2 * self._slots

    def draw_operators(self, recipes: Recipes, generator: torch.Generator) -> Tensor:
        quantiles = uniform(generator, len(recipes))
        if not self.options.combine:
            skipped = recipes.parameters[:, :TRANSFORMS].any(1) * self._transform_probability
            quantiles = skipped + quantiles * (1 - skipped)
        return self._operator_at(quantiles)

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        parameters = recipes.parameters.clone()
        parameters[:, :TRANSFORMS] = self._turn(parameters[:, :TRANSFORMS], operators, generator)
        rows = rows_where((operators >= GAUSSIAN) & (operators <= SALT))
        noises = operators[rows]
        parameters[rows, noises] = torch.maximum(1 - uniform(generator, len(rows)), noises == SALT)
        parameters[rows, DRAW] = self._noise.draw(generator, len(rows))
        self._change_pixels(parameters, rows_where(operators == PIXELS), generator)
        return Recipes(recipes.origins, parameters)

    def _turn(self, shares: Tensor, operators: Tensor, generator: torch.Generator) -> Tensor:
        if not self.options.combine:
            shares = shares * (operators >= TRANSFORMS)[:, None]
        shares = self._dials.turn(shares, operators, generator)
        # Blur has a few fixed strengths. A fresh one is any of them; otherwise it is rounded down to one.
        fresh = operators == BLUR
        blurs = torch.where(fresh, (shares[:, BLUR] * len(BLURS)).ceil().long(), self._blurs(shares))
        blur = self._blur_shares.index_select(0, blurs)
        shares[:, BLUR] = 0
        room = ((1 - blur) / shares.abs().sum(1).clamp_(min=1e-12)).clamp_(max=1)
        shares *= torch.maximum(room, ~fresh)[:, None]
        shares[:, BLUR] = blur
        return shares

    def _blurs(self, shares: Tensor) -> Tensor:
        return torch.searchsorted(self._blur_shares, shares[:, BLUR].contiguous(), right=True) - 1

    def _change_pixels(self, parameters: Tensor, rows: Tensor, generator: torch.Generator) -> None:
        """Gives 1 to 9 neighbouring slots a random place, in 0..1 with 0 for unused, and a random value."""
        most = min(_MOST_PIXELS_AT_ONCE, self._slots)
        counts = 1 + integers(generator, most, len(rows))
        which, step = (torch.arange(most, device=self.device) < counts[:, None]).nonzero().T
        slots = (integers(generator, self._slots, len(rows)).index_select(0, which) + step) % self._slots
        places = rows.index_select(0, which) * self.width + SLOTS + slots
        parameters.put_(places, 1 - uniform(generator, len(places)))
        parameters.put_(places + self._slots, integers(generator, 256, len(places)).float())

    def groups(self, recipes: Recipes) -> list[Tensor]:
        return split_by_key(self._stack_of[recipes.origins]) if len(self._stacks) > 1 else super().groups(recipes)

    def render(self, recipes: Recipes) -> Batch:
        references = self.references(recipes)
        reference = references.flatten(1)
        parameters, size = recipes.parameters, reference.shape[1]
        places, values = parameters[:, SLOTS:].chunk(2, 1)
        grains = math.ceil(_SALT_SHARE * size)
        is_noisy = parameters[:, GAUSSIAN] + parameters[:, SPECKLE] > 0
        changed = places.sign().sum(1) + parameters[:, SALT] * grains
        largest = torch.where(is_noisy | (changed > self._most_changed(size)), self.options.largest_change, 255)

        rows = rows_where(is_noisy)
        noisy = self._add_noise(reference.index_select(0, rows), parameters.index_select(0, rows))
        images = _with_rows(reference, rows, noisy)

        def paint(rows: Tensor, places: Tensor, values: Tensor) -> None:
            where = rows * size + _positions(places, size)
            before, limit = reference.take(where).float(), largest.take(rows)
            painted = values.clamp(before - limit, before + limit).byte()
            # Two slots may name one place; the brighter wins on every device.
            images.view(-1).scatter_reduce_(0, where, painted, "amax", include_self=False)

        rows = rows_where(parameters[:, SALT])
        if len(rows):
            scattered = self._noise.uniform(parameters[rows, DRAW], 2 * grains)
            salt = scattered[:, grains:].round() * 255
            paint(rows.repeat_interleave(grains), scattered[:, :grains].flatten(), salt.flatten())
        rows, slots = places.nonzero().T
        used = rows * self._slots + slots
        paint(rows, places.take(used), values.take(used))
        return Batch(images.view(references.shape))

    def references(self, recipes: Recipes) -> Tensor:
        """The originals under their recipes' transforms alone."""
        # Neighbours are often siblings that differ only in noise and pixels; they share one reference.
        shares = recipes.parameters[:, :TRANSFORMS]
        is_first = torch.ones_like(recipes.origins, dtype=torch.bool)
        is_first[1:] = (shares.diff(dim=0).abs_().sum(1) > 0) | (recipes.origins.diff() != 0)
        distinct = recipes[rows_where(is_first)]
        shares = distinct.parameters[:, :TRANSFORMS]
        settings = self._dials.settings(shares)

        stack = self._stacks[int(self._stack_of[recipes.origins[0]]) if len(self._stacks) > 1 else 0]
        images = stack.get(self._place_in_stack.index_select(0, distinct.origins), self._blurs(shares)).float()
        rows = rows_where(shares[:, :CONTRAST].abs().sum(1))
        if len(rows):
            warped = warp(images.index_select(0, rows), *settings.index_select(0, rows)[:, :CONTRAST].T)
            images = _with_rows(images, rows, warped)
        images.flatten(1).mul_(settings[:, CONTRAST, None]).add_(settings[:, BRIGHTNESS, None])
        rows = rows_where(shares[:, JPEG])
        if len(rows):
            images[rows] = jpeg(images[rows].round_().clamp_(0, 255), settings[rows, JPEG])
        return _quantised(images).index_select(0, is_first.cumsum(0) - 1)

    def _add_noise(self, reference: Tensor, parameters: Tensor) -> Tensor:
        image, largest = reference.float(), self.options.largest_change
        spread = image * (parameters[:, SPECKLE, None] * self.options.speckle)
        spread += parameters[:, GAUSSIAN, None] * self.options.gaussian_noise
        noise = self._noise.normal(parameters[:, DRAW], image.shape[1]).mul_(spread).clamp_(-largest, largest)
        return _quantised(image.add_(noise))

    def _most_changed(self, size: int) -> int:
        return math.floor(self.options.changed_share * size) - 1

    def distance(self, recipes: Recipes) -> Tensor:
        parameters = recipes.parameters
        pixels = parameters[:, SLOTS : SLOTS + self._slots].sign().sum(1) / self._slots
        salt = parameters[:, SALT] * min(1.0, _SALT_SHARE / max(self.options.changed_share, _SALT_SHARE))
        return parameters[:, :SALT].abs().sum(1) + salt + pixels

    def describe(self, recipes: Recipes) -> list[Description]:
        shares = recipes.parameters[:, :TRANSFORMS]
        descriptions = self._dials.describe(shares)
        rows = zip(recipes.origins.tolist(), recipes.parameters.tolist(), self._blurs(shares).tolist(), strict=True)
        for description, (origin, row, blur) in zip(descriptions, rows, strict=True):
            if blur:
                description["blur"] = BLURS[blur - 1].name
            if row[JPEG]:
                description["jpeg"] = round(description["jpeg"])
            for name, column in (("gaussian_noise", GAUSSIAN), ("speckle", SPECKLE)):
                if row[column]:
                    description[name] = float(f"{row[column] * getattr(self.options, name):.4g}")
            if row[SALT]:
                description["salt_and_pepper"] = math.ceil(_SALT_SHARE * np.size(self.originals[origin]))
            if pixels := self._slots - row[SLOTS : SLOTS + self._slots].count(0):
                description["pixels"] = pixels
        return descriptions


def _positions(places: Tensor, size: int) -> Tensor:
    return (places.double() * size).ceil_().long().clamp_(1, size) - 1


def _quantised(images: Tensor) -> Tensor:
    # Going through int16 is vectorised on a CPU; the direct conversion is not.
    return images.round_().clamp_(0, 255).short().byte()


def _with_rows(images: Tensor, rows: Tensor, replacements: Tensor) -> Tensor:
    """A copy with some rows replaced. Gathering copies whole rows; assigning would go value by value."""
    if len(rows) == len(images):
        return replacements
    sources = torch.arange(len(images), device=images.device)
    sources[rows] = torch.arange(len(images), len(images) + len(rows), device=images.device)
    return torch.cat([images, replacements]).index_select(0, sources)
