"""Tells which recipes have lately been run. Texts and the ends of ranges leave so few that many are drawn again."""

import torch
from torch import Tensor

from mutators import Recipes
from mutators.recipes import hash_rows

_BITS = 18


class Repeats:
    """A cache of hashes: a newer recipe takes an older one's place."""

    def __init__(self, device: torch.device) -> None:
        self._hashes = torch.full((2**_BITS,), -1, device=device)
        self._firsts = torch.empty_like(self._hashes)

    def among(self, recipes: Recipes) -> Tensor:
        """Which were seen before, or earlier in this batch. All of them count as seen from now on."""
        hashes = hash_rows(recipes.origins, recipes.parameters)
        places, rows = hashes >> (62 - _BITS), torch.arange(len(hashes), device=hashes.device)
        firsts = self._firsts.scatter_reduce_(0, places, rows, "amin", include_self=False).take(places)
        is_repeat = (self._hashes.take(places) == hashes) | ((firsts != rows) & (hashes.take(firsts) == hashes))
        self._hashes[places] = hashes.take(firsts)
        return is_repeat
