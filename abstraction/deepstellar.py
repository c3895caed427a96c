"""DeepStellar's five coverage criteria (Du et al., 2019)."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from abstraction.chain import MarkovChain, StateIndex
from abstraction.criterion import Criterion
from abstraction.errors import AbstractionError
from abstraction.grid import CellKeys
from abstraction.profile import Abstraction
from abstraction.trace import Trace

CustomWeights = Callable[[MarkovChain], Tensor]

_MOST_BOUNDARY_CANDIDATES = 40_000_000


class PathCriterion(Criterion):
    """A criterion that reads its features off the path through an abstraction's grid."""

    def __init__(
        self, abstraction: Abstraction, read: Callable[[Trace], Tensor], weights: Tensor, cells: Tensor
    ) -> None:
        """`cells` are each feature's one cell `[N, K]`, or its two `[N, 2, K]`."""
        self._cells = cells
        self.summarise = abstraction.project
        self.weights = weights.double()
        self._abstraction = abstraction
        self._read = read

    def features(self, summary: Trace) -> Tensor:
        return self._read(self._abstraction.locate(summary))

    def describe(self, feature: int) -> str:
        return " to ".join(str(tuple(cell)) for cell in torch.atleast_2d(self._cells[feature]).tolist())


def bscov(abstraction: Abstraction) -> Criterion:
    """Basic state coverage: the share of training states that a suite visits."""
    chain = abstraction.chain
    return PathCriterion(abstraction, chain.states_of, torch.ones_like(chain.visits), chain.cells)


def wscov(
    abstraction: Abstraction, weights: Literal["share"] | CustomWeights = "share", inverted: bool = False
) -> Criterion:
    """Weighted state coverage. A state weighs its share of the training visits."""
    chain = abstraction.chain
    chosen = chain.visits.double() / chain.visits.sum() if isinstance(weights, str) else weights(chain)
    return PathCriterion(abstraction, chain.states_of, _checked(chosen, chain.visits, inverted), chain.cells)


def sbcov(abstraction: Abstraction, n: int = 3) -> Criterion:
    """n-step state boundary coverage: the share of the cells 1 to n steps from the training states."""
    cells = boundary(abstraction.chain, n)
    index = StateIndex(cells, abstraction.grid.partitions, reach=n)
    return PathCriterion(abstraction, index.find, cells.new_ones(len(cells)), cells)


def btcov(abstraction: Abstraction) -> Criterion:
    """Basic transition coverage: the share of training transitions that a suite takes."""
    chain = abstraction.chain
    return PathCriterion(
        abstraction, chain.transitions_of, torch.ones_like(chain.counts), chain.cells[chain.transitions]
    )


def wtcov(
    abstraction: Abstraction,
    weights: Literal["probability", "share"] | CustomWeights = "probability",
    inverted: bool = False,
) -> Criterion:
    """Weighted transition coverage. A transition weighs Pr(a, b), or its share of all transitions."""
    chain = abstraction.chain
    if weights == "probability":
        chosen = chain.probabilities
    elif weights == "share":
        chosen = chain.counts.double() / chain.counts.sum()
    else:
        chosen = weights(chain)
    return PathCriterion(
        abstraction, chain.transitions_of, _checked(chosen, chain.counts, inverted), chain.cells[chain.transitions]
    )


def boundary(chain: MarkovChain, n: int) -> Tensor:
    """The cells at Manhattan distance 1 to n from the nearest training state, in lexicographic order."""
    if n < 1:
        raise AbstractionError(f"n-SBCov needs n of at least 1, not {n}.")
    keys = CellKeys(chain.cells.shape[1], chain.partitions, reach=n)
    moves = chain.cells.new_tensor([sign * stride for stride in keys.strides for sign in (1, -1)])
    rings = [keys.encode(chain.cells)]
    for _ in range(n):
        if sum(map(len, rings)) * len(moves) > _MOST_BOUNDARY_CANDIDATES:
            raise AbstractionError(
                f"{n}-SBCov has too many boundary cells on this grid. Lower n, or use fewer components."
            )
        neighbours = (rings[-1][:, None] + moves).unique()
        # One move changes the distance by at most one, so only the last two rings can be met again.
        rings.append(neighbours[~torch.isin(neighbours, torch.cat(rings[-2:]))])
    return keys.decode(torch.cat(rings[1:]).sort().values)


def _checked(weights: Tensor, features: Tensor, inverted: bool) -> Tensor:
    weights = torch.as_tensor(weights, dtype=torch.float64, device=features.device)
    weights = 1 - weights if inverted else weights
    if weights.shape != features.shape or not (weights.isfinite() & (weights >= 0)).all():
        raise AbstractionError(
            f"Custom weights must be {len(features)} finite, non-negative numbers, and at most 1 if they are inverted."
        )
    return weights
