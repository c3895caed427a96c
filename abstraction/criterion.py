"""What every coverage criterion has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from abstraction.trace import Trace

Summariser = Callable[[Trace], Trace]


class Criterion(ABC):
    """Turns traces into integer features. Coverage is the weight of the features reached, over all weight.

    The work has two stages. `summarise` narrows each batch of hidden states while it is still in the cache;
    criteria with the same summariser share its result. `features` then reads many summaries at once.
    """

    summarise: Summariser
    weights: Tensor
    """One non-negative weight per feature."""

    @abstractmethod
    def features(self, summary: Trace) -> Tensor:
        """The features that each input reaches, int64 `[B, K]`, with -1 in unused places."""

    def coverage(self, *traces: Trace) -> float:
        """The criterion's value for a suite, given in one or more batches."""
        reached = torch.zeros(len(self.weights) + 1, dtype=torch.bool, device=self.weights.device)
        for trace in traces:
            reached[self.features(self.summarise(trace))] = True
        total = float(self.weights.sum())
        return float(self.weights[reached[:-1]].sum()) / total if total else 0.0
