"""A classifier fails when another class beats the original's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fuzzer.oracles.oracle import ROUNDING, Oracle, Verdict
from fuzzer.store.records import Answer


class ClassOracle(Oracle):
    """Scores may be logits or probabilities. A single score is that of class 1 against class 0."""

    def __init__(
        self, labels: Sequence[Answer], outputs: Tensor, tolerance: float | None, device: torch.device
    ) -> None:
        finite = outputs[outputs.isfinite()]
        self._threshold = 0.5 if bool(((finite >= 0) & (finite <= 1)).all()) else 0.0
        super().__init__(labels, outputs, tolerance, device)
        self._labels = torch.tensor(self.expected, dtype=torch.int64, device=device)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs if outputs.shape[1] > 1 else torch.cat([torch.full_like(outputs, self._threshold), outputs], 1)

    def judge(self, outputs: Tensor, origins: Tensor) -> Verdict:
        scores, labels = self.scores(outputs), self._labels.index_select(0, origins)[:, None]
        own = scores.gather(1, labels)[:, 0]
        best_other, rival = scores.scatter(1, labels, -torch.inf).max(1)
        margin = own - best_other
        return Verdict(margin < -ROUNDING * (1 + own.abs()), margin, rival)

    def answers(self, outputs: Tensor) -> list[Answer]:
        return list(self.scores(outputs).argmax(1).tolist())
