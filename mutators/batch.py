"""Inputs on a device, in the exact form in which they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Item: TypeAlias = NDArray[Any] | str
"""One input: 8-bit pixels, 16-bit samples, single-precision numbers, or text."""
Items: TypeAlias = NDArray[Any] | Sequence[Item]

FULL_SCALE = {torch.uint8: 255, torch.int16: 32768}


@dataclass(frozen=True)
class Batch:
    """Inputs of one shape, texts, or waveforms padded with zeros."""

    values: Tensor | list[str]
    lengths: Tensor | None = None
    """Each waveform's number of samples, on the CPU."""

    @classmethod
    def of(cls, items: Items, device: torch.device) -> "Batch":
        first = items[0]
        if isinstance(first, str):
            return cls([str(item) for item in items])
        if first.dtype != np.int16:
            return cls(torch.from_numpy(np.array(items)).to(device))
        waves = [torch.from_numpy(np.array(item)) for item in items]
        return cls(pad_sequence(waves, batch_first=True).to(device), torch.tensor([len(wave) for wave in waves]))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | list[int]) -> "Batch":
        if isinstance(self.values, list):
            return Batch(self.values[rows] if isinstance(rows, slice) else [self.values[row] for row in rows])
        if self.lengths is None:
            return Batch(self.values[rows])
        lengths = self.lengths[rows]
        values = self.values[:, : int(lengths.max())]
        if isinstance(rows, slice):
            return Batch(values[rows], lengths)
        return Batch(values.index_select(0, torch.tensor(rows, device=values.device)), lengths)

    @property
    def has_one_shape(self) -> bool:
        return isinstance(self.values, Tensor) and self.lengths is None

    def to(self, device: torch.device | str) -> "Batch":
        return self if isinstance(self.values, list) else Batch(self.values.to(device), self.lengths)

    def for_model(self) -> Tensor | list[str]:
        """A copy as the model takes it: pixels in 0..1, samples in -1..1."""
        if isinstance(self.values, list):
            return list(self.values)
        scaled = self.values.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        return scaled.div_(FULL_SCALE[self.values.dtype]) if self.values.dtype in FULL_SCALE else scaled

    def items(self) -> list[Item]:
        if isinstance(self.values, list):
            return list(self.values)
        arrays = self.values.cpu().numpy()
        if self.lengths is None:
            return list(arrays)
        return [wave[:length] for wave, length in zip(arrays, self.lengths.tolist(), strict=True)]


def batchable(items: Items) -> list[list[int]]:
    """The positions of the items, in groups that can each form a batch."""
    groups: dict[tuple[int, ...], list[int]] = {}
    if isinstance(items, np.ndarray):
        return [list(range(len(items)))]
    for position, item in enumerate(items):
        shape = () if isinstance(item, str) or item.dtype == np.int16 else item.shape
        groups.setdefault(shape, []).append(position)
    return list(groups.values())
