"""Images: DeepStellar's operators and budget, and JPEG compression.

A recipe's transforms turn its original into a reference. Noise and pixel changes then alter that reference
in fewer than 2% of its values, or by at most 75 levels everywhere.
"""

import math
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mutators.batch import Batch, Items, batchable
from mutators.dials import AroundOne, AroundZero, Dials, Manner, Range
from mutators.image.blur import BLURS, BlurredOriginals
from mutators.image.jpeg import jpeg
from mutators.image.warp import inverse_maps, warp
from mutators.mutator import Description, MutationOptions, Mutator, split_by_key
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, distinct_rows, integers, rows_at_once, rows_where, uniform

# A recipe's columns. The first eleven are also the operators' numbers; the twelfth operator changes pixels.
TRANSLATE, SCALE, SHEAR, ROTATE, CONTRAST, BRIGHTNESS, BLUR, JPEG, GAUSSIAN, SPECKLE, SALT, DRAW, SLOTS = range(13)
TRANSFORMS = GAUSSIAN
PIXELS = DRAW

_MOST_FLIPS, _FLIP_REACH = 4, 2
_MOST_SLOTS = 64
_OPPOSITE = 256
"""A slot's value that stands for whichever of 0 and 255 is farther from what is there."""
_MOST_PIXELS_AT_ONCE = 9
_SALT_SHARE = 0.004
_MILDEST_JPEG = 95
_DEEPSTELLAR_SIDE, _SMALLEST_PHOTO = 28, 96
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
    blur: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The strongest filter, by its share."""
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
    chosen = ("pixels",)
    competing = ("gaussian_noise", "speckle", "salt_and_pepper")

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        if paper is not None:
            return {"combine": False}
        side = float(np.median([min(np.shape(originals[group[0]])[-2:]) for group in batchable(originals)]))
        if side < _SMALLEST_PHOTO:
            # The widest median erases thin strokes. DeepStellar's shifts and filters are made for 28 pixels,
            # and would wipe out much of anything smaller.
            part = min(side / _DEEPSTELLAR_SIDE, 1)
            return {"translate": (-3 * part, 2 * part), "blur": 0.95 * part}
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

    def __init__(self, originals: Items, options: ImageOptions, device: torch.device, material: None = None) -> None:
        super().__init__(originals, options, device)
        rests = {"translate": 0, "scale": 1, "shear": 0, "rotate": 0, "contrast": 1, "brightness": 0}
        ranges = {
            name: Range(getattr(options, name)[0], rest, getattr(options, name)[1]) for name, rest in rests.items()
        }
        self._blur_count = sum(blur.share <= options.blur for blur in BLURS)
        ranges |= {
            "blur": Range(0, 0, min(self._blur_count, 1)),
            "jpeg": Range(_MILDEST_JPEG, _MILDEST_JPEG, options.jpeg or _MILDEST_JPEG),
        }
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
        steps = [(1 / size, np.shape(original)[-1] / size) for original, size in zip(originals, sizes, strict=True)]
        self._pixel_steps = torch.tensor(steps, device=device)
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

    def apply(
        self, recipes: Recipes, operators: Tensor, generator: torch.Generator, manner: Manner = "apply"
    ) -> Recipes:
        parameters = recipes.parameters.clone()
        parameters[:, :TRANSFORMS] = self._turn(parameters[:, :TRANSFORMS], operators, generator, manner)
        rows = rows_where((operators >= GAUSSIAN) & (operators <= SALT))
        noises = operators[rows]
        # The gentle step for a noise is to take it away, which frees the budget that it used.
        parameters[rows, noises] = torch.maximum(1 - uniform(generator, len(rows)), noises == SALT) * (
            manner != "refine"
        )
        parameters[rows, DRAW] = self._noise.draw(generator, len(rows))
        if manner == "refine":
            self._flip_pixels(parameters, rows_where(operators == PIXELS), recipes.origins, generator)
        else:
            self._change_pixels(parameters, rows_where(operators == PIXELS), generator)
        return Recipes(recipes.origins, parameters)

    def refine(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        return self.apply(recipes, operators, generator, "refine")

    def push(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        return self.apply(recipes, operators, generator, "push")

    def borrow(self, recipes: Recipes, donors: Recipes, generator: torch.Generator) -> Recipes:
        """The donor's transforms, or some of its pixels: what misleads on one image often does on others."""
        parameters, given = recipes.parameters.clone(), donors.parameters
        is_used = given[:, SLOTS : SLOTS + self._slots].sign()
        share = uniform(generator, len(recipes), 1) * is_used.amax(1, keepdim=True)
        takes_pixels = (share > 0.25).float()
        taken = (uniform(generator, *is_used.shape) < share.square()) * is_used * takes_pixels
        parameters[:, :TRANSFORMS] = torch.where(takes_pixels > 0, parameters, given)[:, :TRANSFORMS]
        parameters[:, SLOTS:] = torch.where(taken.repeat(1, 2) > 0, given[:, SLOTS:], parameters[:, SLOTS:])
        return Recipes(recipes.origins, parameters)

    def uses(self, recipes: Recipes, operators: tuple[str, ...]) -> Tensor:
        columns = slice(SLOTS, SLOTS + self._slots) if operators == self.chosen else slice(GAUSSIAN, DRAW)
        return recipes.parameters[:, columns].sum(1) > 0

    def _flip_pixels(self, parameters: Tensor, rows: Tensor, origins: Tensor, generator: torch.Generator) -> None:
        """Sets a value or a few to their opposite extremes, in free slots if there are any.

        Half of them are next to one that is already changed, because a stroke misleads more than its dots do.
        """
        for _ in range(_MOST_FLIPS):
            if not len(rows):
                return
            places = parameters.index_select(0, rows)[:, SLOTS : SLOTS + self._slots]
            is_used = places.sign()
            slots = SLOTS + (uniform(generator, *places.shape) - is_used).argmax(1)
            beside = places.gather(1, (uniform(generator, *places.shape) + is_used).argmax(1, keepdim=True))[:, 0]
            steps = self._pixel_steps.index_select(0, origins[rows]) * (
                integers(generator, 2 * _FLIP_REACH + 1, len(rows), 2) - _FLIP_REACH
            )
            anywhere, chance, again = uniform(generator, 3, len(rows))
            near = beside + steps.sum(1)
            is_near = (chance < 0.5) & (beside > 0) & (near > 0) & (near <= 1) & (near != beside)
            parameters[rows, slots] = torch.where(is_near, near, 1 - anywhere)
            parameters[rows, slots + self._slots] = _OPPOSITE
            rows = rows[again < 1 - is_used.mean(1)]

    def _turn(self, shares: Tensor, operators: Tensor, generator: torch.Generator, manner: Manner) -> Tensor:
        if not self.options.combine:
            shares = shares * (
                (operators >= TRANSFORMS)[:, None]
                | (operators[:, None] == torch.arange(TRANSFORMS, device=self.device))
            )
        shares = self._dials.turn(shares, operators, generator, manner)
        # Blur has a few fixed strengths. A fresh one is any of them; otherwise it is rounded down to one.
        fresh = operators == BLUR
        blurs = torch.where(fresh, (shares[:, BLUR] * self._blur_count).ceil().long(), self._blurs(shares))
        Dials.snap(shares, BLUR, self._blur_shares.index_select(0, blurs), fresh)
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
        # Mutants of one parent mostly share their transforms and noise, so each stage runs on distinct rows only.
        parameters = recipes.parameters
        references, reference_of = self._references(recipes)
        shape, references = references.shape[1:], references.flatten(1)
        size = references.shape[1]
        is_noisy = parameters[:, GAUSSIAN] + parameters[:, SPECKLE] > 0
        noisy = rows_where(is_noisy)
        settings, sources = parameters.index_select(0, noisy)[:, GAUSSIAN:SLOTS], reference_of.index_select(0, noisy)
        firsts, noise_of = distinct_rows(sources, settings)
        noised = self._add_noise(references.index_select(0, sources[firsts]), settings.index_select(0, firsts))
        base_of = reference_of.index_copy(0, noisy, noise_of + len(references))
        images = torch.cat([references, noised]).index_select(0, base_of)

        places, values = parameters[:, SLOTS:].contiguous().chunk(2, 1)
        grains = math.ceil(_SALT_SHARE * size)
        changed = places.sign().sum(1) + parameters[:, SALT] * grains
        largest = torch.where(is_noisy | (changed > self._most_changed(size)), self.options.largest_change, 255)

        def paint(rows: Tensor, places: Tensor, values: Tensor) -> None:
            positions = (places.double() * size).ceil_().long().clamp_(1, size).sub_(1)
            before = references.take(torch.add(positions, reference_of.take(rows), alpha=size)).float()
            values = torch.where(values == _OPPOSITE, (before < 128) * 255.0, values)
            painted = values.clamp(before - largest.take(rows), before + largest.take(rows)).byte()
            # Two slots may name one place; the brighter wins on every device.
            images.view(-1).scatter_reduce_(0, positions.add_(rows, alpha=size), painted, "amax", include_self=False)

        rows = rows_where(parameters[:, SALT])
        if len(rows):
            scattered = self._noise.uniform(parameters[rows, DRAW], 2 * grains)
            salt = scattered[:, grains:].round() * 255
            paint(rows.repeat_interleave(grains), scattered[:, :grains].flatten(), salt.flatten())
        rows, slots = places.nonzero().T
        paint(rows, places[rows, slots], values[rows, slots])
        return Batch(images.view(-1, *shape))

    def references(self, recipes: Recipes) -> Tensor:
        """The originals under their recipes' transforms alone."""
        references, reference_of = self._references(recipes)
        return references[reference_of]

    def _references(self, recipes: Recipes) -> tuple[Tensor, Tensor]:
        """The distinct references, and which one each recipe has."""
        shares = recipes.parameters[:, :TRANSFORMS]
        is_warped = shares[:, :CONTRAST].abs().sum(1) > 0
        firsts, reference_of = distinct_rows(recipes.origins, shares, last=is_warped)
        shares, origins = shares.index_select(0, firsts), recipes.origins.index_select(0, firsts)
        settings = self._dials.settings(shares)
        stack = self._stacks[int(self._stack_of[origins[0]]) if len(self._stacks) > 1 else 0]
        blurred = stack.get(self._place_in_stack.index_select(0, origins), self._blurs(shares))

        references, maps = torch.empty_like(blurred), inverse_maps(*settings[:, :CONTRAST].T)
        first_warped = len(firsts) - int(is_warped.index_select(0, firsts).sum())
        step = rows_at_once(blurred[0].numel(), self.device)
        starts = [*range(0, first_warped, step), *range(first_warped, len(firsts), step)]
        for start, stop in pairwise([*starts, len(firsts)]):
            part = slice(start, stop)
            images, chosen = blurred[part].float(), settings[part]
            if start >= first_warped:
                images = warp(images, maps[part])
            images.flatten(1).mul_(chosen[:, CONTRAST, None]).add_(chosen[:, BRIGHTNESS, None])
            if self.options.jpeg and len(rows := rows_where(shares[part, JPEG])):
                images[rows] = jpeg(images[rows].round_().clamp_(0, 255), chosen[rows, JPEG])
            references[part] = _levels(images)
        return references, reference_of

    def _add_noise(self, references: Tensor, settings: Tensor) -> Tensor:
        gaussian, speckle, _, draws = settings.T
        largest = self.options.largest_change
        spread = references.float().mul_(speckle[:, None] * self.options.speckle)
        spread += gaussian[:, None] * self.options.gaussian_noise
        change = spread.mul_(self._noise.normal(draws, references.shape[1])).clamp_(-largest, largest).round_().short()
        return change.add_(references.short()).clamp_(0, 255).byte()

    def _most_changed(self, size: int) -> int:
        return math.floor(self.options.changed_share * size) - 1

    def distance(self, recipes: Recipes) -> Tensor:
        parameters = recipes.parameters
        pixels = parameters[:, SLOTS : SLOTS + self._slots].sign().sum(1) / self._slots
        salt = parameters[:, SALT] * min(1.0, _SALT_SHARE / max(self.options.changed_share, _SALT_SHARE))
        return parameters[:, :SALT].abs().sum(1) + salt + pixels

    def describe(self, recipes: Recipes) -> list[Description]:
        shares = recipes.parameters[:, :TRANSFORMS]
        descriptions = self._dials.describe(shares, self._dials.settings(shares))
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


def _levels(images: Tensor) -> Tensor:
    # Converting to int16 is vectorised on a CPU; going straight to uint8 is not.
    return images.round_().clamp_(0, 255).short()
