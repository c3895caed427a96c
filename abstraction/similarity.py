"""How alike two paths through the grid are."""

import torch
from torch import Tensor


def stsim(first: Tensor, second: Tensor) -> float:
    """The Jaccard index of the cells of two paths, each `[T, K]`. Cells unseen in training count too."""
    return _jaccard(first, second)


def ttsim(first: Tensor, second: Tensor) -> float:
    """The Jaccard index of the transitions of two paths, each `[T, K]`."""
    return _jaccard(*(torch.cat([path[:-1], path[1:]], 1) for path in (first, second)))


def _jaccard(first: Tensor, second: Tensor) -> float:
    one, other = (set(map(tuple, rows.tolist())) for rows in (first, second))
    return len(one & other) / len(one | other) if one or other else 1.0
