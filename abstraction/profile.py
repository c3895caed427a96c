"""DeepStellar's abstraction of a model: principal components, a grid over them, and a Markov chain."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from abstraction.chain import MarkovChain
from abstraction.grid import CellKeys, Grid
from abstraction.pca import StreamingPCA
from abstraction.ranges import Ranges
from abstraction.spool import Spool
from abstraction.trace import Trace

_MOST_BYTES_KEPT = 3 * 2**27
_RANGES = "ranges/"
_CHAIN_FIELDS = ("cells", "visits", "starts", "transitions", "counts")


@dataclass(frozen=True)
class Abstraction:
    """Maps hidden-state traces to paths through abstract states."""

    components: Tensor
    """`[K, D]`"""
    grid: Grid
    chain: MarkovChain
    ranges: dict[str, Ranges] = field(default_factory=dict)
    """Further statistics of the same data, by the criterion that needs them."""

    @classmethod
    def fit(
        cls,
        batches: Callable[[], Iterable[Any]],
        components: int = 3,
        partitions: int = 10,
        trace: Callable[[Any], Iterable[Trace]] = lambda batch: (batch,),
    ) -> "Abstraction":
        """Profiles what `batches` yields: traces, or inputs that `trace` turns into them.

        There are two passes, in bounded memory: one for the components, and one to project onto them.
        """
        CellKeys(components, partitions)  # An impossible grid is refused before the long part.
        pca = StreamingPCA()
        # The first batches' traces are kept, which spares a small set its second run through the model.
        kept: list[Trace] = []
        kept_batches, room = 0, _MOST_BYTES_KEPT
        for batch in batches():
            fitting = []
            for part in trace(batch):
                pca.add(part.vectors())
                room -= part.states.untyped_storage().nbytes()
                fitting += [part] if room >= 0 else []
            if room >= 0:
                kept, kept_batches = kept + fitting, kept_batches + 1
        directions = pca.components(components)

        def projected() -> Iterator[Trace]:
            while kept:
                yield kept.pop().project(directions)
            for batch in islice(batches(), kept_batches, None):
                yield from (part.project(directions) for part in trace(batch))

        return cls.of_projections(directions, projected(), partitions)

    @classmethod
    def of_projections(cls, directions: Tensor, traces: Iterable[Trace], partitions: int) -> "Abstraction":
        """From all training traces, projected onto `directions`."""
        with Spool() as projections:
            for trace in traces:
                projections.append(trace)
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
        return safetensors.torch.save({name: tensor.contiguous() for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self.chain, name) for name in _CHAIN_FIELDS} | {
            "components": self.components,
            "lower": self.grid.lower,
            "upper": self.grid.upper,
            "partitions": torch.tensor(self.grid.partitions),
        }
        return tensors | {_RANGES + name: torch.stack(ranges) for name, ranges in self.ranges.items()}

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device | str = "cpu") -> "Abstraction":
        return cls.from_tensors({name: tensor.to(device) for name, tensor in safetensors.torch.load(data).items()})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Abstraction":
        partitions = int(tensors["partitions"])
        return cls(
            tensors["components"],
            Grid(tensors["lower"], tensors["upper"], partitions),
            MarkovChain(partitions, *(tensors[name] for name in _CHAIN_FIELDS)),
            {key.removeprefix(_RANGES): Ranges(*parts) for key, parts in tensors.items() if key.startswith(_RANGES)},
        )


def _bounds(trace: Trace) -> tuple[Tensor, Tensor]:
    vectors = trace.vectors()
    return vectors.amin(0), vectors.amax(0)
