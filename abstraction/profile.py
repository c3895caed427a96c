"""DeepStellar's abstraction of a model: principal components, a grid over them, and a Markov chain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from abstraction.chain import MarkovChain
from abstraction.grid import CellKeys, Grid
from abstraction.pca import StreamingPCA
from abstraction.spool import Spool
from abstraction.trace import Trace

_CHAIN_FIELDS = ("cells", "visits", "starts", "transitions", "counts")


@dataclass(frozen=True)
class Abstraction:
    """Maps hidden-state traces to paths through abstract states."""

    components: Tensor
    """`[K, D]`"""
    grid: Grid
    chain: MarkovChain

    @classmethod
    def fit(cls, traces: Callable[[], Iterable[Trace]], components: int = 3, partitions: int = 10) -> "Abstraction":
        """Profiles the batches that `traces` yields. It is called twice, and no batch is kept."""
        CellKeys(components, partitions)  # An impossible grid is refused before the long part.
        pca = StreamingPCA()
        for trace in traces():
            pca.add(trace.vectors())
        directions = pca.components(components)
        with Spool() as projections:
            for trace in traces():
                projections.append(trace.project(directions))
            extremes = torch.stack([bound for block in projections for bound in _bounds(block)])
            grid = Grid(extremes.amin(0), extremes.amax(0), partitions)
            chain = MarkovChain.fit(
                lambda: (Trace(grid.cells(block.states), block.lengths) for block in projections),
                len(directions),
                partitions,
            )
        return cls(directions, grid, chain)

    def project(self, trace: Trace) -> Trace:
        """The trace along the principal components, `[B, T, K]`."""
        return trace.project(self.components)

    def locate(self, projected: Trace) -> Trace:
        """The path of a projected trace: its cell indices, `[B, T, K]`."""
        return Trace(self.grid.cells(projected.states), projected.lengths)

    def to_bytes(self) -> bytes:
        """A safetensors file."""
        tensors = {name: getattr(self.chain, name) for name in _CHAIN_FIELDS} | {
            "components": self.components,
            "lower": self.grid.lower,
            "upper": self.grid.upper,
            "partitions": torch.tensor(self.grid.partitions),
        }
        return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device | str = "cpu") -> "Abstraction":
        tensors = {name: tensor.to(device) for name, tensor in safetensors.torch.load(data).items()}
        partitions = int(tensors["partitions"])
        return cls(
            tensors["components"],
            Grid(tensors["lower"], tensors["upper"], partitions),
            MarkovChain(partitions, *(tensors[name] for name in _CHAIN_FIELDS)),
        )


def _bounds(trace: Trace) -> tuple[Tensor, Tensor]:
    vectors = trace.vectors()
    return vectors.amin(0), vectors.amax(0)
