"""What every oracle has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuzzer.model.calling import Outputs
from fuzzer.store.records import NOT_FINITE, RAISED, Answer

ANY = 2**31
"""The aim of failing in whatever way."""


class Verdict(NamedTuple):
    failed: Tensor
    margin: Tensor
    """How far each output is from failing; below zero it has."""
    outcome: Tensor
    """What is wrong, or nearest to going wrong, as a non-negative integer below 2**31."""


class Oracle(ABC):
    """Judges mutants' outputs by what their originals should give."""

    def __init__(self, labels: Sequence[Answer], outputs: Any, tolerance: float | None, device: torch.device) -> None:
        """`labels` and `outputs` are the originals'. Without labels, each is None."""
        self.tolerance = tolerance
        self.device = device
        self.expected: list[Answer] = [
            answer if label is None else label for label, answer in zip(labels, self.answers(outputs), strict=True)
        ]

    @abstractmethod
    def judge(self, outputs: Any, origins: Tensor) -> Verdict: ...

    @abstractmethod
    def answers(self, outputs: Any) -> list[Answer]:
        """What each output says, as it is shown and exported."""

    def aims(self, outputs: Any, origins: Tensor, most: int) -> Tensor:
        """The outcomes that a search should aim for from each output, nearest first, `[B, up to most]`.

        An oracle whose outcomes cannot be listed has one aim, `ANY`.
        """
        return torch.full((len(origins), 1), ANY, device=self.device)

    def margins(self, outputs: Any, origins: Tensor, aims: Tensor) -> Tensor:
        """How far each output is from having each of its `aims` as its outcome, `[B, A]`."""
        return self.judge(outputs, origins).margin[:, None].clamp(min=0)

    def wrong_originals(self, outputs: Any) -> Tensor:
        """Which of the originals' own outputs are not what they should be."""
        return self.judge(outputs, torch.arange(len(outputs), device=self.device)).failed

    def verdict(self, outputs: Outputs, origins: Tensor, raised: Sequence[int] = ()) -> Verdict:
        """`judge`, with the failures that need no oracle: an exception, or an output that is not finite."""
        failed, margin, outcome = self.judge(outputs, origins)
        if isinstance(outputs, Tensor) and not outputs.sum().isfinite():
            broken = ~outputs.isfinite().all(1)
            failed, margin = failed | broken, margin.masked_fill(broken, -torch.inf)
            outcome = outcome.masked_fill(broken, NOT_FINITE)
        if raised:
            rows = list(raised)
            failed[rows], margin[rows], outcome[rows] = True, -torch.inf, RAISED
        return Verdict(failed, margin, outcome)


# Another machine or thread count rounds differently. A failure by less than this might not repeat there.
ROUNDING = 1e-5
