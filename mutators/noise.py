"""Random draws that a recipe can name with one number."""

import numpy as np
import torch
from torch import Tensor

from mutators.recipes import integers


class NoiseBank:
    """Windows into one fixed random sequence. Copying a window is far cheaper than drawing it."""

    DRAWS = 2**16

    def __init__(self, longest: int, device: torch.device) -> None:
        # NumPy's legacy generator never changes its stream, so a recipe renders alike everywhere.
        normal = np.random.RandomState(0).standard_normal(self.DRAWS + longest)
        self._normal = torch.from_numpy(normal).to(device, torch.float32)

    @staticmethod
    def draw(generator: torch.Generator, count: int) -> Tensor:
        """Names for `count` draws, as recipe parameters."""
        return integers(generator, NoiseBank.DRAWS, count).float()

    def normal(self, draws: Tensor, size: int) -> Tensor:
        """Standard normal values, `[B, size]`."""
        return self._normal.unfold(0, size, 1).index_select(0, draws.long())

    def uniform(self, draws: Tensor, size: int) -> Tensor:
        """Values in 0..1, `[B, size]`."""
        return torch.special.ndtr(self.normal(draws, size))
