"""Differential testing: several classifiers fail when they disagree."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fuzzer.oracles.classes import ClassOracle
from fuzzer.oracles.oracle import ROUNDING, Oracle, Verdict
from fuzzer.store.records import Answer


class DisagreementOracle(Oracle):
    """The models' scores lie side by side. The outcome is a class, not the label, that one of them gives."""

    def __init__(
        self, labels: Sequence[Answer], outputs: Tensor, tolerance: float | None, device: torch.device, models: int
    ) -> None:
        first, *others = outputs.chunk(models, 1)
        self._members = [ClassOracle(labels, first, tolerance, device)]
        expected = self._members[0].expected
        self._members += [ClassOracle(expected, scores, tolerance, device) for scores in others]
        super().__init__(expected, outputs, tolerance, device)
        self.labels = self._members[0].labels

    def logits(self, outputs: Tensor) -> Tensor:
        """`[B, models, classes]`"""
        return torch.stack([member.logits(scores) for member, scores in self._each(outputs)], 1)

    def judge(self, outputs: Tensor, origins: Tensor) -> Verdict:
        logits, labels = self.logits(outputs), self.labels.index_select(0, origins)
        best, answers = logits.topk(2)
        is_split = (answers[:, :, 0] != answers[:, :1, 0]).any(1)
        closest, unsure = (best[..., 0] - best[..., 1]).min(1)
        is_wrong = answers[..., 0] != labels[:, None]
        rows = torch.arange(len(logits), device=self.device)
        outcome = torch.where(is_wrong.any(1), answers[rows, is_wrong.byte().argmax(1), 0], answers[rows, unsure, 1])
        margin = torch.where(is_split, -closest, closest)
        return Verdict(margin < -ROUNDING * (1 + best.abs().amax((1, 2))), margin, outcome)

    def wrong_originals(self, outputs: Tensor) -> Tensor:
        return (self.logits(outputs).argmax(2) != self.labels[:, None]).any(1)

    def answers(self, outputs: Tensor) -> list[Answer]:
        return list(self.logits(outputs).argmax(2).tolist())

    def _each(self, outputs: Tensor) -> "zip[tuple[ClassOracle, Tensor]]":
        return zip(self._members, outputs.chunk(len(self._members), 1), strict=True)
