"""Mutants as parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Recipes:
    """A batch of mutants, each an original plus bounded parameters. All-zero parameters change nothing."""

    origins: Tensor
    """Which original, int64 `[B]`."""
    parameters: Tensor
    """float32 `[B, P]`; the mutator gives them their meaning."""

    def __len__(self) -> int:
        return self.origins.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> "Recipes":
        if isinstance(rows, slice):
            return Recipes(self.origins[rows], self.parameters[rows])
        return Recipes(self.origins.index_select(0, rows), self.parameters.index_select(0, rows))

    @staticmethod
    def concatenate(parts: Sequence["Recipes"]) -> "Recipes":
        return Recipes(torch.cat([part.origins for part in parts]), torch.cat([part.parameters for part in parts]))


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    """Random numbers in 0..1, on the generator's device."""
    return torch.rand(shape, generator=generator, device=generator.device)


def integers(generator: torch.Generator, below: int, *shape: int) -> Tensor:
    return torch.randint(below, shape, generator=generator, device=generator.device)


def rows_where(condition: Tensor) -> Tensor:
    return condition.nonzero()[:, 0]
