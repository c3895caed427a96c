"""A regression fails when its output moves too far from its output for the original."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fuzzer.errors import UserError
from fuzzer.oracles.oracle import ROUNDING, Oracle, Verdict
from fuzzer.store.records import Answer


class NumberOracle(Oracle):
    """The default tolerance is the standard deviation of the seeds' labels, or else of their outputs.

    The outcome is twice the number of the output that moved most, plus one if it rose.
    """

    def __init__(
        self, labels: Sequence[Answer], outputs: Tensor, tolerance: float | None, device: torch.device
    ) -> None:
        super().__init__(labels, outputs, tolerance, device)
        self._originals = outputs
        if tolerance is None:
            values = torch.tensor(self.expected, dtype=torch.float64).reshape(len(outputs), -1)
            values = values[values.isfinite().all(1)]
            tolerance = float(values.std(0, correction=0).mean()) if len(values) else 1.0
            if not tolerance:
                raise UserError("The seeds' values do not vary. Say how far an output may move, as 'tolerance: 0.5'.")
        self.tolerance: float = tolerance

    def judge(self, outputs: Tensor, origins: Tensor) -> Verdict:
        moved = outputs - self._originals.index_select(0, origins)
        farthest, which = moved.abs().max(1)
        margin = self.tolerance - farthest
        rose = moved.gather(1, which[:, None])[:, 0] > 0
        return Verdict(margin < -ROUNDING * outputs.abs().amax(1), margin, 2 * which + rose)

    def aims(self, outputs: Tensor, origins: Tensor, most: int) -> Tensor:
        return torch.arange(min(most, 2 * outputs.shape[1]), device=self.device).expand(len(origins), -1)

    def margins(self, outputs: Tensor, origins: Tensor, aims: Tensor) -> Tensor:
        moved = outputs - self._originals.index_select(0, origins)
        toward = moved.gather(1, aims // 2) * (2 * (aims % 2) - 1)
        return moved.abs().amax(1, keepdim=True).clamp_(min=self.tolerance) - toward

    def answers(self, outputs: Tensor) -> list[Answer]:
        return list(outputs.squeeze(1).tolist())
