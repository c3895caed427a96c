"""Test suites as tables of which input reaches which feature."""

import heapq
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def incidence(features: Tensor, count: int) -> "csr_array":
    """From a criterion's features `[B, K]`, out of `count`, to a table of zeros and ones `[B, count]`."""
    from scipy.sparse import csr_array  # Here, so that a campaign does not wait for it.

    numbers = features.cpu().numpy()
    is_used = numbers >= 0
    starts = np.concatenate([[0], is_used.sum(1).cumsum()])
    table = csr_array((np.ones(starts[-1], np.int32), numbers[is_used], starts), (len(numbers), count))
    table.sum_duplicates()
    table.data[:] = 1
    return table


def distil(table: "csr_array") -> list[int]:
    """Few rows that reach every column which any row does, and of which none can be spared. They come in order."""

    def columns(row: int) -> np.ndarray:
        return table.indices[table.indptr[row] : table.indptr[row + 1]]

    reached, chosen = np.zeros(table.shape[1], np.int64), []
    # Greedy. A row's gain only falls, so it is worked out again only when the row comes to the top.
    waiting = [(-gain, row) for row, gain in enumerate(np.diff(table.indptr).tolist()) if gain]
    heapq.heapify(waiting)
    while waiting:
        promised, row = heapq.heappop(waiting)
        gain = len(own := columns(row)) - np.count_nonzero(reached[own])
        if gain == -promised:
            reached[own] += 1
            chosen.append(row)
        elif gain:
            heapq.heappush(waiting, (-gain, row))
    needed = []
    for row in chosen:
        if reached[columns(row)].min() > 1:
            reached[columns(row)] -= 1
        else:
            needed.append(row)
    return sorted(needed)
