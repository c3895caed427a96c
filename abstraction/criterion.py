"""What every coverage criterion has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import ClassVar

import torch
from torch import Tensor

from abstraction.ranges import Ranges, merge_by_name
from abstraction.trace import Trace

Summariser = Callable[[Trace], Trace]


class Criterion(ABC):
    """Turns traces into integer features. Coverage is the weight of the features reached, over all weight.

    The work has two stages. `summarise` narrows each batch of hidden states while it is still in the cache;
    criteria with the same summariser share its result. `features` then reads many summaries at once.
    """

    signal = "h"
    """What it reads: the traced layer's states, one of its gates, or the whole model's `neurons`."""
    is_per_step = False
    """Whether its features are the steps of a window."""
    summarise: Summariser
    weights: Tensor
    """One non-negative weight per feature."""

    @abstractmethod
    def features(self, summary: Trace) -> Tensor:
        """The features that each input reaches, int64 `[B, K]`, with -1 in unused places."""

    def reached(self, summary: Trace) -> Tensor:
        """`features`, or a quicker form: int32, or a mask over the features in their order, bool `[B, up to N]`."""
        return self.features(summary)

    def losses(self, summary: Trace, features: Tensor) -> Tensor | None:
        """How far each input is from reaching each of `features`, `[B, F]`; None if the criterion cannot tell."""
        return None

    def describe(self, feature: int) -> str:
        return f"step {feature} of the window" if self.is_per_step else ""

    def coverage(self, *traces: Trace) -> float:
        """The criterion's value for a suite, given in one or more batches."""
        reached = torch.zeros(len(self.weights) + 1, dtype=torch.bool, device=self.weights.device)
        for trace in traces:
            reached[self.features(self.summarise(trace))] = True
        total = float(self.weights.sum())
        return float(self.weights[reached[:-1]].sum()) / total if total else 0.0


class Calibrated(Criterion):
    """A criterion that takes its thresholds, or its size, from the training data."""

    needs_all_data: ClassVar[bool] = True
    """Otherwise one batch tells it all that it needs."""

    def measure(self, summary: Trace) -> Trace:
        """The values whose statistics it needs. NaN stands for none."""
        return summary

    @abstractmethod
    def calibrate(self, ranges: Ranges) -> None:
        """Sets the thresholds and `weights`."""


class Conditions(Calibrated):
    """Each feature is one condition, which an input meets or does not."""

    @abstractmethod
    def reached(self, summary: Trace) -> Tensor: ...

    def features(self, summary: Trace) -> Tensor:
        is_met = self.reached(summary)
        return is_met.long().mul_(torch.arange(1, is_met.shape[1] + 1, device=is_met.device)).sub_(1)


def measure_ranges(criteria: Mapping[str, Calibrated], training: Iterable[Mapping[str, Trace]]) -> dict[str, Ranges]:
    """What each criterion is calibrated with, from one pass over batches of signals."""
    readings = {(criterion.signal, criterion.summarise) for criterion in criteria.values()}

    def of_batch(signals: Mapping[str, Trace]) -> dict[str, Ranges]:
        summaries = {(signal, summarise): summarise(signals[signal]) for signal, summarise in readings}
        return {name: Ranges.of(c.measure(summaries[c.signal, c.summarise])) for name, c in criteria.items()}

    most = None if any(criterion.needs_all_data for criterion in criteria.values()) else min(len(criteria), 1)
    return merge_by_name(map(of_batch, islice(training, most)))
