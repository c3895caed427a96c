"""Criteria on single neurons: DeepXplore's NC, DeepTest's unrolled NC, and DeepGauge's four."""

from bisect import bisect_right
from itertools import accumulate

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from abstraction.criterion import Calibrated, Conditions
from abstraction.neurons import LAYER, SCALED, VALUE
from abstraction.ranges import Ranges
from abstraction.testrnn import Share, Signal
from abstraction.trace import Trace


def whole(trace: Trace) -> Trace:
    return trace


class _OnNeurons(Calibrated):
    signal = "neurons"
    summarise = staticmethod(whole)
    features_per_neuron = 1

    @validate_call
    def __init__(self) -> None:
        """So that an option that it does not have is refused in the same way."""

    def calibrate(self, ranges: Ranges) -> None:
        self._lowest, self._highest = ranges.lowest[:, VALUE].float(), ranges.highest[:, VALUE].float()
        self._widths: list[int] = ranges.lowest[:, LAYER].long().bincount().tolist()
        self.weights = ranges.counts.new_ones(len(ranges.counts) * self.features_per_neuron)

    def describe(self, feature: int) -> str:
        return self._neuron(feature)

    def _neuron(self, number: int) -> str:
        layer = bisect_right(list(accumulate(self._widths)), number)
        return f"neuron {number - sum(self._widths[:layer])} of layer {layer}"

    @staticmethod
    def _column(summary: Trace, column: int) -> Tensor:
        """NaN for an input on which the model raised."""
        values = summary.states[..., column]
        return values if summary.lengths is None else values.masked_fill(~summary.mask, torch.nan)


class NeuronCoverage(_OnNeurons, Conditions):
    """NC (Pei et al., 2017): the neurons that have been above `threshold`, with each layer scaled to 0..1."""

    needs_all_data = False

    @validate_call
    def __init__(self, threshold: Share = 0.25) -> None:
        self.threshold = threshold

    def reached(self, summary: Trace) -> Tensor:
        return self._column(summary, SCALED) > self.threshold

    def losses(self, summary: Trace, features: Tensor) -> Tensor:
        return self.threshold - self._column(summary, SCALED).index_select(1, features)


class MultisectionCoverage(_OnNeurons):
    """KMNC (Ma et al., 2018): the sections hit, of `k` in each neuron's training range."""

    @validate_call
    def __init__(self, k: PositiveInt = 10) -> None:
        self.features_per_neuron = k

    def features(self, summary: Trace) -> Tensor:
        return self.reached(summary).long()

    def reached(self, summary: Trace) -> Tensor:
        values, k = self._column(summary, VALUE), self.features_per_neuron
        # By arithmetic, which is several times quicker than masking.
        inside = values.clamp(self._lowest, self._highest)
        sections = (inside - self._lowest).mul_(k).div_(self._highest - self._lowest).nan_to_num_(0).clamp_(0, k - 1)
        numbers = sections.int().add_(1 + k * torch.arange(values.shape[1], dtype=torch.int32, device=values.device))
        return numbers.mul_(inside.eq_(values).int()).sub_(1)

    def describe(self, feature: int) -> str:
        neuron, section = divmod(feature, self.features_per_neuron)
        return f"section {section} of {self._neuron(neuron)}"


class NeuronBoundaryCoverage(_OnNeurons, Conditions):
    """NBC: the neurons seen above their training range, and then those seen below it."""

    features_per_neuron = 2

    def reached(self, summary: Trace) -> Tensor:
        values = self._column(summary, VALUE)
        # A training input that is run again, in another batch, may round a hair past its own extreme.
        rounding = 1e-5 * torch.maximum(self._lowest.abs(), self._highest.abs())
        sides = [values > self._highest + rounding, values < self._lowest - rounding]
        return torch.cat(sides[: self.features_per_neuron], 1)

    def describe(self, feature: int) -> str:
        side, neuron = divmod(feature, len(self._lowest))
        return f"{self._neuron(neuron)}, {('above', 'below')[side]} its range"


class StrongActivationCoverage(NeuronBoundaryCoverage):
    """SNAC: the neurons seen above their training range."""

    features_per_neuron = 1


class TopNeuronCoverage(_OnNeurons):
    """TKNC: the neurons that have been among their layer's top `k`."""

    needs_all_data = False

    @validate_call
    def __init__(self, k: PositiveInt = 1) -> None:
        self._k = k

    def features(self, summary: Trace) -> Tensor:
        tops, first = [], 0
        for layer in self._column(summary, VALUE).split(self._widths, 1):
            values, places = layer.topk(min(self._k, layer.shape[1]))
            tops.append((places + first).masked_fill_(values.isnan(), -1))
            first += layer.shape[1]
        return torch.cat(tops, 1)


class UnrolledCoverage(Conditions):
    """DeepTest's NC (Tian et al., 2018): each unit of the traced layer is a neuron of its own at each step."""

    @validate_call
    def __init__(self, signal: Signal = "h", threshold: Share = 0.25) -> None:
        self.signal = signal

        def active(trace: Trace) -> Trace:
            lowest, highest = trace.extremes()
            return Trace(trace.states > (lowest + threshold * (highest - lowest))[:, None, None], trace.lengths)

        self.summarise = active

    def measure(self, summary: Trace) -> Trace:
        """Only the number of steps and of units matter."""
        return Trace(
            torch.full_like(summary.states[..., :1], summary.states.shape[2], dtype=torch.float32), summary.lengths
        )

    def calibrate(self, ranges: Ranges) -> None:
        self._steps = len(ranges.counts)
        self.weights = ranges.counts.new_ones(self._steps * int(ranges.highest.max()))

    def reached(self, summary: Trace) -> Tensor:
        active = summary.states if summary.lengths is None else summary.states & summary.mask[..., None]
        return active[:, : self._steps].flatten(1)
