"""Images: DeepStellar's operators, and JPEG compression."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mutators.batch import Batch, Items
from mutators.dials import Dials, Manner, Range
from mutators.image.blur import BLURS
from mutators.image.budget import MILDEST_JPEG, SALT_SHARE, ImageOptions, default_budget
from mutators.image.columns import BLUR, DRAW, GAUSSIAN, JPEG, OPPOSITE, PIXELS, SALT, SLOTS, SPECKLE, TRANSFORMS
from mutators.image.renderer import Renderer
from mutators.mutator import Description, Mutator, Part, split_by_key
from mutators.noise import NoiseBank
from mutators.recipes import Recipes, integers, rows_where, uniform

_MOST_FLIPS, _FLIP_REACH = 4, 2
_MOST_SLOTS = 64
_MOST_PIXELS_AT_ONCE = 9


class ImageMutator(Mutator):
    """For uint8 originals `[C, H, W]`, of one size or many."""

    medium = "image"
    Options = ImageOptions
    options: ImageOptions
    chosen = ("pixels",)
    competing = ("gaussian_noise", "speckle", "salt_and_pepper")

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        return default_budget(originals, paper)

    def __init__(self, originals: Items, options: ImageOptions, device: torch.device, material: None = None) -> None:
        super().__init__(originals, options, device)
        rests = {"translate": 0, "scale": 1, "shear": 0, "rotate": 0, "contrast": 1, "brightness": 0}
        ranges = {
            name: Range(getattr(options, name)[0], rest, getattr(options, name)[1]) for name, rest in rests.items()
        }
        self._blur_count = sum(blur.share <= options.blur for blur in BLURS)
        ranges |= {
            "blur": Range(0, 0, min(self._blur_count, 1)),
            "jpeg": Range(MILDEST_JPEG, MILDEST_JPEG, options.jpeg or MILDEST_JPEG),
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

        sizes = [np.size(original) for original in originals]
        steps = [(1 / size, np.shape(original)[-1] / size) for original, size in zip(originals, sizes, strict=True)]
        self._pixel_steps = torch.tensor(steps, device=device)
        self._renderer = Renderer(originals, options, self._dials, device)
        self.litter = 8 if self._renderer.has_many_shapes else 1
        self._slots = min(max(options.most_changed(max(sizes)), 1), _MOST_SLOTS)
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
        parameters[rows, DRAW] = NoiseBank.draw(generator, len(rows))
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
            parameters[rows, slots + self._slots] = OPPOSITE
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
        blurs = torch.where(fresh, (shares[:, BLUR] * self._blur_count).ceil().long(), self._renderer.blurs(shares))
        Dials.snap(shares, BLUR, self._renderer.blur_shares.index_select(0, blurs), fresh)
        return shares

    def _change_pixels(self, parameters: Tensor, rows: Tensor, generator: torch.Generator) -> None:
        """Gives 1 to 9 neighbouring slots a random place, in 0..1 with 0 for unused, and a random value."""
        most = min(_MOST_PIXELS_AT_ONCE, self._slots)
        counts = 1 + integers(generator, most, len(rows))
        which, step = (torch.arange(most, device=self.device) < counts[:, None]).nonzero().T
        slots = (integers(generator, self._slots, len(rows)).index_select(0, which) + step) % self._slots
        places = rows.index_select(0, which) * self.width + SLOTS + slots
        parameters.put_(places, 1 - uniform(generator, len(places)))
        parameters.put_(places + self._slots, integers(generator, 256, len(places)).float())

    def parts(self) -> list[Part]:
        operators = [Part([column], column not in (BLUR, SALT)) for column in range(DRAW)]
        return operators + [Part([slot, slot + self._slots]) for slot in range(SLOTS, SLOTS + self._slots)]

    def groups(self, recipes: Recipes) -> list[Tensor]:
        shapes = self._renderer.shape_of
        return split_by_key(shapes[recipes.origins]) if self._renderer.has_many_shapes else super().groups(recipes)

    def render(self, recipes: Recipes) -> Batch:
        return self._renderer.render(recipes)

    def references(self, recipes: Recipes) -> Tensor:
        """The originals under their recipes' transforms alone."""
        references, reference_of = self._renderer.references(recipes)
        return references[reference_of]

    def distance(self, recipes: Recipes) -> Tensor:
        parameters = recipes.parameters
        pixels = parameters[:, SLOTS : SLOTS + self._slots].sign().sum(1) / self._slots
        salt = parameters[:, SALT] * min(1.0, SALT_SHARE / max(self.options.changed_share, SALT_SHARE))
        return parameters[:, :SALT].abs().sum(1) + salt + pixels

    def describe(self, recipes: Recipes) -> list[Description]:
        shares = recipes.parameters[:, :TRANSFORMS]
        descriptions = self._dials.describe(shares, self._dials.settings(shares))
        rows = zip(
            recipes.origins.tolist(), recipes.parameters.tolist(), self._renderer.blurs(shares).tolist(), strict=True
        )
        for description, (origin, row, blur) in zip(descriptions, rows, strict=True):
            if blur:
                description["blur"] = BLURS[blur - 1].name
            if row[JPEG]:
                description["jpeg"] = round(description["jpeg"])
            for name, column in (("gaussian_noise", GAUSSIAN), ("speckle", SPECKLE)):
                if row[column]:
                    description[name] = float(f"{row[column] * getattr(self.options, name):.4g}")
            if row[SALT]:
                description["salt_and_pepper"] = math.ceil(SALT_SHARE * np.size(self.originals[origin]))
            if pixels := self._slots - row[SLOTS : SLOTS + self._slots].count(0):
                description["pixels"] = pixels
        return descriptions
