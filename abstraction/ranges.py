"""Statistics of the training data, for the criteria whose thresholds come from it."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from abstraction.trace import Trace

_EMPTY = (0, torch.inf, -torch.inf, 0, 0)


class Ranges(NamedTuple):
    """For each step and column of some traces, `[T, C]`, in double precision."""

    counts: Tensor
    lowest: Tensor
    highest: Tensor
    total: Tensor
    squares: Tensor

    @classmethod
    def of(cls, trace: Trace) -> "Ranges":
        is_real = trace.mask[..., None] & trace.states.isfinite()
        values = trace.states.double().masked_fill(~is_real, 0)
        lowest, highest = values.masked_fill(~is_real, torch.inf), values.masked_fill(~is_real, -torch.inf)
        return cls(is_real.sum(0).double(), lowest.amin(0), highest.amax(0), values.sum(0), values.square().sum(0))

    def merged(self, other: "Ranges") -> "Ranges":
        steps = max(len(self.counts), len(other.counts))
        stacked = (
            torch.stack([pad(part, (0, 0, 0, steps - len(part)), value=empty) for part in pair])
            for *pair, empty in zip(self, other, _EMPTY, strict=True)
        )
        return Ranges(*stacked).pooled()

    def pooled(self, steps: int | None = None) -> "Ranges":
        """Over the first `steps` together, `[C]`."""
        counts, lowest, highest, total, squares = (part[:steps] for part in self)
        return Ranges(counts.sum(0), lowest.amin(0), highest.amax(0), total.sum(0), squares.sum(0))

    @property
    def usual_steps(self) -> int:
        """As many as half of the traces have."""
        return int((2 * self.counts[:, 0] >= self.counts[:1, 0]).sum())

    @property
    def mean(self) -> Tensor:
        return self.total / self.counts

    @property
    def deviation(self) -> Tensor:
        return (self.squares / self.counts - self.mean.square()).clamp(min=0).sqrt()


def merge_by_name(parts: Iterable[dict[str, Ranges]]) -> dict[str, Ranges]:
    total: dict[str, Ranges] = {}
    for part in parts:
        total |= {name: total[name].merged(more) if name in total else more for name, more in part.items()}
    return total
