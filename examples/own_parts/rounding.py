"""An input kind: the same measurements, as a laboratory that writes down fewer digits would report them."""

import numpy as np
import torch

from mutators import Batch, MutationOptions, Mutator, Part, Recipes

DIGITS = 4


class Rounding(Mutator):
    """A recipe says how many of its four significant digits each feature loses."""

    medium = "tabular"  # Its files are read and written as this built-in kind's are.

    class Options(MutationOptions):
        fewest_digits: int = 2

    def __init__(self, originals, options, device, material=None):
        super().__init__(originals, options, device)
        self.rows = torch.tensor(np.array(originals), device=device)
        self.width = self.rows.shape[1]

    def apply(self, recipes, operators, generator):
        draws = {"size": (len(recipes), 1), "generator": generator, "device": self.device}
        feature, lost = torch.randint(self.width, **draws), torch.randint(DIGITS - self.options.fewest_digits, **draws)
        return Recipes(recipes.origins, recipes.parameters.scatter(1, feature, lost + 1.0))

    def render(self, recipes):
        rows, lost = self.rows[recipes.origins], recipes.parameters
        unit = 10 ** (rows.abs().clamp(min=1e-9).log10().floor() + 1 - DIGITS + lost)
        return Batch(torch.where(lost > 0, (rows / unit).round() * unit, rows))

    def distance(self, recipes):
        return recipes.parameters.sum(1) / DIGITS

    def describe(self, recipes):
        rows = recipes.parameters.int().tolist()
        digits = [{f"x{at}": DIGITS - lost for at, lost in enumerate(row) if lost} for row in rows]
        return [{"digits": kept} if kept else {} for kept in digits]

    def parts(self):
        """Optional: shrinking can then put one feature back at a time."""
        return [Part([feature]) for feature in range(self.width)]
