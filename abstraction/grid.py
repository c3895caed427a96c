"""The regular grid over projected hidden states, and the numbering of its cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from abstraction.errors import AbstractionError

# Far beyond any criterion's reach, and exact in single precision.
_FARTHEST_CELL = 2**24
_LARGEST_TABLE = 2**22


@dataclass(frozen=True)
class Grid:
    """`partitions` equal intervals between each component's training bounds."""

    lower: Tensor
    upper: Tensor
    partitions: int

    def cells(self, points: Tensor) -> Tensor:
        """Cell indices of `points` `[..., K]`. Points outside the bounds keep their outside index."""
        width = torch.where(self.upper > self.lower, self.upper - self.lower, 1.0)
        index = (points - self.lower).mul_(self.partitions).div_(width).floor_()
        # The upper bound itself belongs to the last cell. Arithmetic is several times faster than `where`.
        highest = (points - self.upper).sign_().mul_(_FARTHEST_CELL).clamp_(min=self.partitions - 1)
        return index.clamp_(max=highest).clamp_(min=-_FARTHEST_CELL).nan_to_num_(_FARTHEST_CELL).long()


class CellKeys:
    """One integer for each cell within `reach` of the grid.

    Cells farther out are moved to a rim just beyond the reach, so they never take a nearer cell's key.
    """

    def __init__(self, components: int, partitions: int, reach: int = 0) -> None:
        self._lowest, self._highest = -reach - 1, partitions + reach
        self._base = self._highest - self._lowest + 1
        self.size: int = self._base**components
        if self.size >= 2**63:
            raise AbstractionError(
                f"A grid of {components} components with {partitions} partitions each has too many cells "
                "to number. Use fewer components or partitions."
            )
        self.strides: list[int] = [self._base**power for power in reversed(range(components))]

    def encode(self, cells: Tensor) -> Tensor:
        """`[..., K]` to `[...]`"""
        keys, *others = cells.clamp(self._lowest, self._highest).unbind(-1)
        for digit in others:
            keys = torch.add(digit, keys, alpha=self._base)
        return keys - self._lowest * sum(self.strides)

    def decode(self, keys: Tensor) -> Tensor:
        """`[...]` to `[..., K]`"""
        return keys[..., None] // keys.new_tensor(self.strides) % self._base + self._lowest


class KeyIndex:
    """Finds keys in a sorted set: by table while the range of keys is small, otherwise by bisection."""

    def __init__(self, keys: Tensor, key_range: int) -> None:
        self._table: Tensor | None = None
        if key_range <= _LARGEST_TABLE:
            self._table = torch.full((key_range,), -1, dtype=torch.int32, device=keys.device)
            self._table[keys] = torch.arange(len(keys), dtype=torch.int32, device=keys.device)
        # The sentinel gives keys beyond the last a position to be compared at.
        self._keys = torch.cat([keys, keys.new_tensor([key_range])])

    def find(self, keys: Tensor) -> Tensor:
        """Each key's position in the set, or -1."""
        if self._table is not None:
            return self._table.index_select(0, keys.flatten()).view(keys.shape).long()
        positions = torch.searchsorted(self._keys, keys.contiguous())
        return torch.where(self._keys[positions] == keys, positions, -1)
