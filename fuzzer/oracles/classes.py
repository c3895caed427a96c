"""A classifier fails when another class beats the original's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from abstraction.scores import as_logits
from fuzzer.oracles.oracle import ROUNDING, Oracle, Verdict
from fuzzer.store.records import Answer


class ClassOracle(Oracle):
    """Scores may be logits or probabilities. A single score is that of class 1 against class 0."""

    def __init__(
        self,
        labels: Sequence[Answer],
        outputs: Tensor,
        tolerance: float | None,
        device: torch.device,
        are_probabilities: bool | None = None,
    ) -> None:
        finite = outputs[outputs.isfinite()]
        self.are_probabilities = (
            bool(((finite >= 0) & (finite <= 1)).all()) if are_probabilities is None else are_probabilities
        )
        self._threshold = 0.5 if self.are_probabilities else 0.0
        super().__init__(labels, outputs, tolerance, device)
        self.labels = torch.tensor(self.expected, dtype=torch.int64, device=device)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs if outputs.shape[1] > 1 else torch.cat([torch.full_like(outputs, self._threshold), outputs], 1)

    def logits(self, outputs: Tensor) -> Tensor:
        # Probabilities flatten out far from a boundary; their logarithms still show the way.
        return as_logits(outputs, self.are_probabilities)

    def judge(self, outputs: Tensor, origins: Tensor) -> Verdict:
        scores, labels = self.scores(outputs), self.labels.index_select(0, origins)[:, None]
        own = scores.gather(1, labels)[:, 0]
        best_other, rival = scores.scatter(1, labels, -torch.inf).max(1)
        margin = own - best_other
        return Verdict(margin < -ROUNDING * (1 + own.abs()), margin, rival)

    def aims(self, outputs: Tensor, origins: Tensor, most: int) -> Tensor:
        scores = self.scores(outputs).scatter(1, self.labels[origins, None], -torch.inf)
        return scores.topk(min(most, scores.shape[1] - 1)).indices

    def margins(self, outputs: Tensor, origins: Tensor, aims: Tensor) -> Tensor:
        scores = self.logits(outputs)
        return scores.amax(1, keepdim=True) - scores.gather(1, aims)

    def answers(self, outputs: Tensor) -> list[Answer]:
        return list(self.scores(outputs).argmax(1).tolist())
