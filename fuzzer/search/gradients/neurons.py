"""What Test4Deep, DLFuzz and DeepXplore share: they push neurons, and measure neuron coverage."""

from typing import Any

from torch import Tensor

from abstraction.activation import NeuronCoverage
from fuzzer.errors import UserError
from fuzzer.search.gradients.ascent import Ascent
from fuzzer.search.search import Arena

# A later turn should be the published method again, on all but the same input.
_SLIGHT = 0.1


class NeuronAscent(Ascent):
    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        names = [name for name, criterion in arena.guides.items() if isinstance(criterion, NeuronCoverage)]
        if not names:
            raise UserError("This strategy pushes the neurons that 'nc' lacks. Add nc to 'guide', or leave that out.")
        self.guide = names[0]
        self.coverage: Any = arena.guides[self.guide]

    def inactive(self) -> Tensor:
        """The neurons that no queued test has activated, `[N]`."""
        return self.arena.uncovered(self.guide)

    def first_noise(self, origins: Tensor) -> Tensor:
        return super().first_noise(origins) * _SLIGHT
