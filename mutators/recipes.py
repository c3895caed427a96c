"""Mutants as parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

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


def distinct_rows(keys: Tensor, values: Tensor, last: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """One row for each distinct key and float32 `values`, and each row's place among those.

    Rows set in `last` come last. Rows are told apart by a hash, which is far faster than comparing them.
    """
    hashes = hash_rows(keys, values)
    distinct, places = (hashes if last is None else hashes.add_(last, alpha=2**62)).unique(return_inverse=True)
    rows = torch.arange(len(keys), device=keys.device)
    return torch.empty_like(distinct).scatter_(0, places, rows), places


def hash_rows(keys: Tensor, values: Tensor) -> Tensor:
    """62 bits for each key and its row of float32 `values`."""
    factors = _hash_factors(values.shape[1] + 1, keys.device)
    words = values.contiguous().view(torch.int32)
    # Folding the high bits down keeps settings that end in many zero bits from wasting the hash.
    return (words ^ (words >> 16)).long().mul_(factors[1:]).sum(1).add_(keys * factors[0]) >> 2 & (2**62 - 1)


@lru_cache
def _hash_factors(count: int, device: torch.device) -> Tensor:
    return torch.randint(2**62, (count,), generator=torch.Generator().manual_seed(0)).mul_(2).add_(1).to(device)


def weighted_choice(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` positions, each as often as its weight deserves to within one, in random order."""
    cumulative = weights.double().cumsum(0)
    order = torch.randperm(count, generator=generator, device=generator.device)
    marks = torch.arange(count, device=generator.device) + uniform(generator, 1).double()
    # Shuffled afterwards, so that neighbouring searches take the same path.
    chosen = torch.searchsorted(cumulative, marks * (cumulative[-1] / max(count, 1)), right=True)
    return chosen.clamp_(max=len(weights) - 1).take(order)


def rows_at_once(row_values: int, device: torch.device) -> int:
    """How many rows to render together in floats: a cacheful on a CPU, and a modest share of a GPU's memory."""
    return max((2**18 if device.type == "cpu" else 2**25) // row_values, 1)
