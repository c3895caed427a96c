"""Looks over mutants in bfloat16, where that is quicker, so that only the interesting ones need full precision."""

from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from fuzzer.engine.examiner import Examiner
from fuzzer.model.gradients import Objective
from fuzzer.model.runner import Execution, Runner
from fuzzer.oracles import Verdict
from mutators import Batch, Recipes

# To be trusted, a rough run must put most steps in the right cell, and barely move the oracle's margins.
_LEAST_AGREEMENT, _MOST_DRIFT = 0.85, 0.05
# Verdicts within this many times the drift of the boundary are settled in full precision.
_DOUBT = 3.0
_LEAST_COSINE, _MEMORY = 0.98, 0.7
_FEWEST_COMPARED, _BATCHES_BETWEEN_TRIALS = 16, 40


@cache
def has_fast_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


@dataclass
class _Timing:
    seconds: float = 0.0
    work: float = 0.0


class Scout:
    """Times both ways of running a batch, with all that follows from them, and mostly takes the quicker."""

    def __init__(self, examiner: Examiner) -> None:
        self._examiner = examiner
        target = examiner.runner.target
        self._is_possible = target.device.type == "cpu" and target.is_single_precision and has_fast_bfloat16()
        self._drifts: list[Tensor] = []
        self._agreements: list[Tensor] = []
        self._doubt: float | None = None
        self._timings = {False: _Timing(), True: _Timing()}
        self._batches = 0

    def wants_turn(self) -> bool:
        if not self._is_possible or self._doubt is None:
            return False
        self._batches += 1
        exact, rough = self._timings[False], self._timings[True]
        is_quicker = rough.seconds * exact.work <= exact.seconds * rough.work
        # Each finding is run twice, so which is quicker changes as findings become rare.
        return is_quicker != (self._batches % (_BATCHES_BETWEEN_TRIALS if is_quicker else 4) == 0)

    def clock(self, was_rough: bool, seconds: float, work: int) -> None:
        timing = self._timings[was_rough]
        timing.seconds, timing.work = _MEMORY * timing.seconds + seconds, _MEMORY * timing.work + work

    def run(self, batch: Batch, objective: Objective | None) -> Execution:
        return self._rough.run(batch, self._examiner.usual, objective)

    @cached_property
    def _rough(self) -> Runner:
        exact = self._examiner.runner
        return Runner(exact.target.rough_twin(exact.example), exact.example, exact.batching, exact.chunk)

    def doubts(self, verdict: Verdict) -> list[int]:
        """The rows whose rough verdict may be wrong."""
        assert self._doubt is not None
        return ((verdict.margin.abs() < self._doubt) | (verdict.outcome < 0)).nonzero()[:, 0].tolist()

    def calibrate(
        self, recipes: Recipes, batch: Batch, objective: Objective | None, exact: Execution, verdict: Verdict
    ) -> None:
        """Compares rough runs with a campaign's first exact ones, until it is clear whether they can be trusted."""
        if not self._is_possible or self._doubt is not None:
            return
        try:
            rough = self.run(batch, objective) if isinstance(exact.outputs, Tensor) else None
        except Exception:  # Not every model, or postprocessing, takes bfloat16.
            rough = None
        if rough is None or rough.errors.keys() != exact.errors.keys() or not _point_alike(rough, exact):
            self._is_possible = False
            return
        margins = torch.stack([self._examiner.judge(rough, recipes).margin - verdict.margin, verdict.margin], 1)
        self._drifts.append(margins[verdict.outcome >= 0].abs())
        one, other = self._examiner.path(exact), self._examiner.path(rough)
        self._agreements.append((one.states == other.states).all(2)[one.mask])
        drifts, margins = torch.cat(self._drifts).T
        if len(drifts) >= _FEWEST_COMPARED:
            agreement = torch.cat(self._agreements).float().mean()
            self._is_possible = bool(agreement >= _LEAST_AGREEMENT and drifts.mean() <= _MOST_DRIFT * margins.mean())
            self._doubt = _DOUBT * float(drifts.square().mean().sqrt())


def _point_alike(rough: Execution, exact: Execution) -> bool:
    if rough.gradients is None or exact.gradients is None:
        return True
    one, other = (gradients / gradients.abs().amax(2, keepdim=True) for gradients in (rough.gradients, exact.gradients))
    return bool(torch.cosine_similarity(one, other, 2).nanmean() >= _LEAST_COSINE)
