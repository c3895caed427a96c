"""From recipes to pixels. The limit on noise and pixel changes is enforced here."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mutators.batch import Batch, Items, batchable
from mutators.dials import Dials
from mutators.image.blur import BLURS, BlurredOriginals
from mutators.image.budget import SALT_SHARE, ImageOptions
from mutators.image.columns import (
    BLUR,
    BRIGHTNESS,
    CONTRAST,
    DRAW,
    GAUSSIAN,
    JPEG,
    OPPOSITE,
    SALT,
    SLOTS,
    SPECKLE,
    TRANSFORMS,
)
from mutators.image.jpeg import jpeg
from mutators.image.warp import inverse_maps, warp
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, distinct_rows, rows_at_once, rows_where

_MOST_BYTES_OF_BLURS = 2**29


class Renderer:
    def __init__(self, originals: Items, options: ImageOptions, dials: Dials, device: torch.device) -> None:
        self.options, self.device, self._dials = options, device, dials
        self.blur_shares = torch.tensor([0.0, *(blur.share for blur in BLURS)], device=device)
        sizes = [np.size(original) for original in originals]
        remember = sum(sizes) * (len(BLURS) + 1) <= _MOST_BYTES_OF_BLURS
        self._stacks: list[BlurredOriginals] = []
        self.shape_of, self._place_in_stack = torch.empty(2, len(originals), dtype=torch.int64, device=device)
        for rows in batchable(originals):
            self.shape_of[rows] = len(self._stacks)
            self._place_in_stack[rows] = torch.arange(len(rows), device=device)
            stack = torch.from_numpy(np.stack([originals[row] for row in rows])).to(device)
            self._stacks.append(BlurredOriginals(stack, remember))
        self.has_many_shapes = len(self._stacks) > 1
        self._noise = NoiseBank(max(sizes) + 1, device)

    def blurs(self, shares: Tensor) -> Tensor:
        """Each row's position in BLURS plus one, or 0 for none."""
        return torch.searchsorted(self.blur_shares, shares[:, BLUR].contiguous(), right=True) - 1

    def render(self, recipes: Recipes) -> Batch:
        # Mutants of one parent mostly share their transforms and noise, so each stage runs on distinct rows only.
        parameters = recipes.parameters
        references, reference_of = self.references(recipes)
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
        grains = math.ceil(SALT_SHARE * size)
        changed = places.sign().sum(1) + parameters[:, SALT] * grains
        largest = torch.where(is_noisy | (changed > self.options.most_changed(size)), self.options.largest_change, 255)

        def paint(rows: Tensor, places: Tensor, values: Tensor) -> None:
            positions = (places.double() * size).ceil_().long().clamp_(1, size).sub_(1)
            before = references.take(torch.add(positions, reference_of.take(rows), alpha=size)).float()
            values = torch.where(values == OPPOSITE, (before < 128) * 255.0, values)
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

    def references(self, recipes: Recipes) -> tuple[Tensor, Tensor]:
        """The distinct references, and which one each recipe has."""
        shares = recipes.parameters[:, :TRANSFORMS]
        is_warped = shares[:, :CONTRAST].abs().sum(1) > 0
        firsts, reference_of = distinct_rows(recipes.origins, shares, last=is_warped)
        shares, origins = shares.index_select(0, firsts), recipes.origins.index_select(0, firsts)
        settings = self._dials.settings(shares)
        stack = self._stacks[int(self.shape_of[origins[0]]) if self.has_many_shapes else 0]
        blurred = stack.get(self._place_in_stack.index_select(0, origins), self.blurs(shares))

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


def _levels(images: Tensor) -> Tensor:
    # Converting to int16 is vectorised on a CPU; going straight to uint8 is not.
    return images.round_().clamp_(0, 255).short()
