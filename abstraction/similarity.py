"""How alike paths through the grid are: the Jaccard index of their cells (STSim) or of their transitions (TTSim).

Cells that training never visited count too, and two empty sets score 1.
"""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from abstraction.suites import incidence
from abstraction.trace import Trace

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Measure = Literal["stsim", "ttsim"]
MEASURES: tuple[Measure, ...] = ("stsim", "ttsim")

_MOST_PAIRS_AT_ONCE = 2**22


def stsim(first: Tensor, second: Tensor) -> float:
    """Of two paths, each `[T, K]`."""
    return float(paired_similarity(Trace(first[None]), Trace(second[None]), "stsim"))


def ttsim(first: Tensor, second: Tensor) -> float:
    """Of two paths, each `[T, K]`."""
    return float(paired_similarity(Trace(first[None]), Trace(second[None]), "ttsim"))


def paired_similarity(first: Trace, second: Trace, measure: Measure) -> Tensor:
    """Of each path with the one in the same row, `[B]`."""
    one, other = _sets(first, second, measure)
    return _jaccard(one.multiply(other).sum(1), one.sum(1) + other.sum(1))


def similarity_matrix(first: Trace, second: Trace, measure: Measure) -> Tensor:
    """Of each path of `first` with each of `second`, `[A, B]`."""
    one, other = _sets(first, second, measure)
    step, sizes, transposed = max(_MOST_PAIRS_AT_ONCE // len(second), 1), other.sum(1), other.T.tocsr()
    blocks = (one[start : start + step] for start in range(0, len(first), step))
    return torch.cat(
        [_jaccard((block @ transposed).toarray(), block.sum(1)[:, None] + sizes).float() for block in blocks]
    )


def _jaccard(shared: Any, total: Any) -> Tensor:
    return torch.from_numpy(np.divide(shared, total - shared, out=np.ones(shared.shape), where=total > 0))


def _sets(first: Trace, second: Trace, measure: Measure) -> "tuple[csr_array, csr_array]":
    """A row for each path, and a column for each cell or transition that any of them has."""
    paths = Trace.concatenate([first.to("cpu"), second.to("cpu")])
    numbers, mask = torch.zeros(paths.states.shape[:2], dtype=torch.int64), paths.mask
    # Numbered afresh after each component, so that no index is too large or too far outside the grid.
    for component in paths.states.unbind(2):
        numbers = _pair_numbers(numbers, component.unique(return_inverse=True)[1])
    if measure == "ttsim":
        numbers, mask = _pair_numbers(numbers[:, :-1], numbers[:, 1:]), mask[:, 1:]
    sets = incidence(numbers.masked_fill(~mask, -1), _count(numbers))
    return sets[: len(first)], sets[len(first) :]


def _pair_numbers(one: Tensor, other: Tensor) -> Tensor:
    return (one * _count(other) + other).unique(return_inverse=True)[1]


def _count(numbers: Tensor) -> int:
    return int(numbers.max()) + 1 if numbers.numel() else 1
