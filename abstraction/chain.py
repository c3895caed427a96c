"""The discrete-time Markov chain over the grid cells that training inputs visit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from abstraction.grid import CellKeys, KeyIndex
from abstraction.trace import Trace


class StateIndex:
    """Numbers a set of cells, given in lexicographic order."""

    def __init__(self, cells: Tensor, partitions: int, reach: int = 0) -> None:
        self._keys = CellKeys(cells.shape[1], partitions, reach)
        self._index = KeyIndex(self._keys.encode(cells), self._keys.size)

    def find(self, path: Trace) -> Tensor:
        """The number of each step's cell `[B, T]`; -1 for other cells and for padding."""
        found = self._index.find(self._keys.encode(path.states))
        return found if path.lengths is None else found.masked_fill_(~path.mask, -1)


@dataclass(frozen=True)
class MarkovChain:
    """States and transitions with their training counts. A path is a trace of cell indices."""

    partitions: int
    cells: Tensor
    """Each state's cell, `[S, K]`."""
    visits: Tensor
    """`[S]`"""
    starts: Tensor
    """How many training paths begin in each state, `[S]`."""
    transitions: Tensor
    """Source and destination states, `[N, 2]`."""
    counts: Tensor
    """`[N]`"""

    @classmethod
    def fit(cls, paths: Callable[[], Iterable[Trace]], components: int, partitions: int) -> "MarkovChain":
        """Counts the paths, which lie inside the grid, in two passes: states, then transitions."""
        keys = CellKeys(components, partitions)
        states = _Tally()
        for path in paths():
            states.add(keys.encode(path.vectors()))
        cells = keys.decode(states.keys)
        index, size = StateIndex(cells, partitions), len(cells)
        starts, pairs = torch.zeros_like(states.counts), _Tally()
        for path in paths():
            visited = index.find(path)
            starts += visited[:, 0][visited[:, 0] >= 0].bincount(minlength=size)
            pairs.add((visited[:, :-1] * size + visited[:, 1:])[visited[:, 1:] >= 0])
        transitions = torch.stack([pairs.keys // size, pairs.keys % size], 1)
        return cls(partitions, cells, states.counts, starts, transitions, pairs.counts)

    @property
    def probabilities(self) -> Tensor:
        """Pr(a, b) for each transition, `[N]`."""
        sources = self.transitions[:, 0]
        leaving = torch.zeros_like(self.visits).index_add_(0, sources, self.counts)
        return self.counts.double() / leaving[sources]

    def states_of(self, path: Trace) -> Tensor:
        """The state at each step `[B, T]`, or -1."""
        return self._state_index.find(path)

    def transitions_of(self, path: Trace) -> Tensor:
        """The transition between each two steps `[B, T-1]`, or -1."""
        visited = self.states_of(path)
        return self._transition_index.find(self._pair_keys(visited[:, :-1], visited[:, 1:]))

    def _pair_keys(self, sources: Tensor, destinations: Tensor) -> Tensor:
        # Shifted by one, so that "no state" forms pairs of its own.
        base = len(self.cells) + 1
        return torch.add(destinations, sources, alpha=base).add_(base + 1)

    @cached_property
    def _state_index(self) -> StateIndex:
        return StateIndex(self.cells, self.partitions)

    @cached_property
    def _transition_index(self) -> KeyIndex:
        return KeyIndex(self._pair_keys(*self.transitions.unbind(1)), (len(self.cells) + 1) ** 2)


class _Tally:
    """Running counts of integer keys, sorted by key."""

    def __init__(self) -> None:
        self.keys = self.counts = torch.empty(0, dtype=torch.int64)

    def add(self, keys: Tensor) -> None:
        if len(keys) and keys.max() < 8 * len(keys):
            counts = keys.bincount()  # Several times faster than sorting.
            fresh = counts.nonzero()[:, 0]
            counts = counts[fresh]
        else:
            fresh, counts = keys.unique(return_counts=True)
        self.keys, places = torch.cat([self.keys.to(fresh), fresh]).unique(return_inverse=True)
        counts = torch.cat([self.counts.to(counts), counts])
        self.counts = torch.zeros_like(self.keys).index_add_(0, places, counts)
