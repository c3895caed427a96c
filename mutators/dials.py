"""Operators that have one continuous setting."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import AfterValidator, BeforeValidator
from torch import Tensor

from mutators.recipes import uniform

Manner = Literal["apply", "push", "refine"]

_GENTLE_STEP = 0.35
_PUSH = 0.25


class Range(NamedTuple):
    """The settings at shares -1, 0 and 1."""

    low: float
    rest: float
    high: float


def around(rest: float, least: float = -torch.inf) -> Any:
    """Validates a `[low, high]` option whose `rest` value changes nothing."""

    def check(bounds: tuple[float, float]) -> tuple[float, float]:
        if not bounds[0] <= rest <= bounds[1]:
            raise ValueError(f"must be [low, high] with low <= {rest:g} <= high")
        if bounds[0] <= least:
            raise ValueError(f"must stay above {least:g}")
        return bounds

    return AfterValidator(check)


def _either_way(value: Any) -> Any:
    return (-abs(value), abs(value)) if isinstance(value, int | float) else value


AroundZero = Annotated[tuple[float, float], BeforeValidator(_either_way), around(0)]
AroundOne = Annotated[tuple[float, float], around(1, least=0)]


class Dials:
    """Settings kept as signed shares of their ranges, `[B, N]`."""

    def __init__(
        self, ranges: Mapping[str, Range], device: torch.device, is_shared: bool = True, push_reach: float = 1.0
    ) -> None:
        """If the budget `is_shared`, the shares' sizes sum to at most 1. The more `push_reach` is above 1, the more
        pushes go all the way to an end.
        """
        self._is_shared, self._push_reach = is_shared, push_reach
        self.names = list(ranges)
        low, self._rest, high = torch.tensor(list(ranges.values()), dtype=torch.float32, device=device).T
        self._below, self._above = self._rest - low, high - self._rest
        span = (self._below.abs() + self._above.abs()).clamp(min=1e-12)
        self._negative_part = self._below.abs() / span
        self._columns = torch.arange(len(ranges), device=device)
        self.movable = {name: float(low != high) for name, (low, _, high) in ranges.items()}
        """1 for each dial whose range is more than a point, else 0."""

    def __len__(self) -> int:
        return len(self.names)

    def settings(self, shares: Tensor) -> Tensor:
        return self._rest + shares.clamp(max=0) * self._below + shares.clamp(min=0) * self._above

    def turn(self, shares: Tensor, dials: Tensor, generator: torch.Generator, manner: Manner = "apply") -> Tensor:
        """Sets each row's dial in the way of the mutator's method named `manner`. The others give way to fit.

        Rows whose entry in `dials` is past the last dial stay as they are.
        """
        is_turned, chosen = dials < len(self), (dials[:, None] == self._columns).float()
        negative_part = self._negative_part.index_select(0, dials.clamp(max=len(self) - 1))
        draw = 1 - uniform(generator, len(shares))
        if manner == "refine":
            share = (shares * chosen).sum(1) + (2 * draw - 1) * _GENTLE_STEP
            share = share.clamp_(-negative_part.ceil(), (1 - negative_part).ceil())
        else:
            draw -= negative_part
            share = draw / torch.where(draw < 0, negative_part, 1 - negative_part).clamp_(min=1e-12)
            share = (
                share.sign() * (share.abs() ** _PUSH * self._push_reach).clamp_(max=1) if manner == "push" else share
            )
        share = (share * is_turned)[:, None]
        others = shares * (1 - chosen)
        if self._is_shared:
            _give_way(others, share[:, 0], is_turned)
        return others.addcmul_(chosen, share)

    @staticmethod
    def snap(shares: Tensor, dial: int, share: Tensor, is_fresh: Tensor) -> None:
        """Sets a dial that has only fixed steps. Where it was just turned it may have risen, so others give way."""
        shares[:, dial] = 0
        _give_way(shares, share, is_fresh)
        shares[:, dial] = share

    def describe(self, shares: Tensor, settings: Tensor) -> list[dict[str, Any]]:
        """The settings of the dials whose share is not zero."""
        return [
            {name: float(f"{value:.4g}") for name, share, value in zip(self.names, *row, strict=True) if share}
            for row in zip(shares.tolist(), settings.tolist(), strict=True)
        ]


def _give_way(others: Tensor, share: Tensor, is_turned: Tensor) -> None:
    """In the rows where a dial was turned to `share`, scales the others down until all of them fit."""
    room = ((1 - share.abs()) / others.abs().sum(1).clamp_(min=1e-12)).clamp_(0, 1)
    # Rounding may leave an untouched row a hair over 1; it must stay as it is all the same.
    others *= torch.maximum(room, ~is_turned)[:, None]
