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

    def pioneers(self, name: str, reached: Tensor, among: Tensor) -> list[int]:
        """The rows, out of `among`, that are the first to reach some open feature. `reached` is the criterion's."""
        is_open, reached = self.open(name), reached.index_select(0, among)
        if not len(among):
            return []
        if reached.dtype == torch.bool:
            met = reached.view(torch.uint8)
            return among[met[:, met.amax(0).bool() & is_open[: met.shape[1]]].argmax(0).unique()].tolist()
        places = rows_where(self._open[name].index_select(0, reached.add_(1).flatten()))
        if not len(places):
            return []
        distinct, which = reached.take(places).unique(return_inverse=True)
        first = places.new_empty(len(distinct)).scatter_reduce_(0, which, places, "amin", include_self=False)
        return among[first // reached.shape[1]].tolist()
