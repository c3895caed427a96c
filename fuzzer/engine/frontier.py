"""A worker's quick filter for new coverage, on its device."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from mutators.recipes import rows_where


class Frontier:
    """The guiding features that have yet to be reached."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        # Shifted by one, so that -1 for "no feature" has a place.
        self._open = {name: torch.cat([w.new_zeros(1), w]) > 0 for name, w in weights.items()}
        self._closing: dict[str, list[int]] = {name: [] for name in weights}

    def close(self, delta: Mapping[str, Iterable[int]]) -> None:
        for name, closing in self._closing.items():
            closing.extend(delta.get(name, ()))

    @torch.inference_mode()
    def open(self, name: str) -> Tensor:
        if closing := self._closing[name]:
            self._open[name][torch.tensor(closing, device=self._open[name].device) + 1] = False
            closing.clear()
        return self._open[name][1:]

    def pioneers(self, features: Mapping[str, Tensor], among: Tensor) -> list[int]:
        """The rows, out of `among`, that are the first to reach some open feature."""
        found: set[int] = set()
        for name, is_open in self._open.items():
            self.open(name)
            reached = features[name].index_select(0, among).add_(1)
            places = rows_where(is_open.index_select(0, reached.flatten()))
            if len(places):
                distinct, which = reached.take(places).unique(return_inverse=True)
                first = torch.empty_like(distinct).scatter_reduce_(0, which, places, "amin", include_self=False)
                found.update(among[first // reached.shape[1]].tolist())
        return sorted(found)
