"""testRNN's criteria (Huang et al., 2019), over any gate or state of the traced layer."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt, validate_call
from torch import Tensor
from torch.nn.functional import pad

from abstraction.criterion import Calibrated, Conditions
from abstraction.errors import AbstractionError
from abstraction.ranges import Ranges
from abstraction.trace import Trace

Signal = Literal["h", "c", "f", "i", "o", "g", "r", "z", "n"]
Window = tuple[int, int] | None
"""The first and the last step, from 0. Negative ones count back from each input's end."""
Share = Annotated[float, Field(ge=0, le=1)]

AVG, POS, NEG, DELTA = range(4)
_MOST_WORDS = 2**20


def sums(trace: Trace) -> Trace:
    """At each step: the average, the sums of the positive and of the negative components, and their change."""
    states = trace.states.float()
    total, positive = states.sum(2), states.clamp(min=0).sum(2)
    signed = torch.stack([positive, total - positive])
    delta = signed.diff(dim=2, prepend=torch.zeros_like(signed[..., :1])).abs_().sum(0)
    return Trace(torch.stack([total / states.shape[2], *signed, delta], 2), trace.lengths)


class _Windowed(Calibrated):
    """Without a `window`, it has the steps that half of the training inputs have."""

    column: ClassVar[int]

    def __init__(self, signal: Signal, window: Window) -> None:
        if window is not None and not (window[0] <= window[1] and (window[0] < 0) == (window[1] < 0)):
            raise AbstractionError("A window is [first, last], as [4, 24]; or from the end, as [-100, -1].")
        self.summarise, self.signal, self._window = sums, signal, window

    def measure(self, summary: Trace) -> Trace:
        values = summary.states[..., self.column].masked_fill(~summary.mask, torch.nan)
        if self._window is None:
            return Trace(values[..., None])
        first, last = self._window
        places = torch.arange(first, last + 1, device=values.device) + summary.steps[:, None] * (first < 0)
        places = places.masked_fill((places < 0) | (places > values.shape[1]), values.shape[1])
        return Trace(pad(values, (0, 1), value=torch.nan).gather(1, places)[..., None])

    def _fit_window(self, ranges: Ranges) -> Ranges:
        self._steps = ranges.usual_steps if self._window is None else len(ranges.counts)
        return ranges.pooled(self._steps)

    def _values(self, summary: Trace) -> Tensor:
        """`[B, steps]`, with NaN where an input has no such step."""
        values = self.measure(summary).states[:, : self._steps, 0]
        return pad(values, (0, self._steps - values.shape[1]), value=torch.nan)


class _PerStep(_Windowed, Conditions):
    """One condition for each step: its value reaches the upper threshold, or the lower one."""

    is_per_step = True
    _thresholds: tuple[float | None, float, float | None, float | None]

    def calibrate(self, ranges: Ranges) -> None:
        upper, tau, lower, tau_min = self._thresholds
        pooled = self._fit_window(ranges)
        low, high = float(pooled.lowest), float(pooled.highest)
        self.upper = low + tau * (high - low) if upper is None else upper
        self.lower = high - tau_min * (high - low) if lower is None and tau_min is not None else lower
        self.weights = ranges.counts.new_ones(self._steps)

    def losses(self, summary: Trace, features: Tensor) -> Tensor:
        return self._losses(summary).index_select(1, features)

    def reached(self, summary: Trace) -> Tensor:
        return self._losses(summary) <= 0

    def _losses(self, summary: Trace) -> Tensor:
        values = self._values(summary)
        losses = self.upper - values if self.lower is None else torch.minimum(self.upper - values, values - self.lower)
        return losses.nan_to_num_(torch.inf, torch.inf)


class BoundaryCoverage(_PerStep):
    """BC: the steps at which the signal's average has reached `vmax`, or `vmin`."""

    column = AVG

    @validate_call
    def __init__(
        self,
        signal: Signal = "f",
        window: Window = None,
        tau: Share = 0.8,
        tau_min: Share | None = None,
        vmax: float | None = None,
        vmin: float | None = None,
    ) -> None:
        super().__init__(signal, window)
        self._thresholds = vmax, tau, vmin, tau_min


class StepwiseCoverage(_PerStep):
    """SC: the steps at which the signal has changed by `vsc`."""

    column = DELTA

    @validate_call
    def __init__(self, signal: Signal = "h", window: Window = None, tau: Share = 0.6, vsc: float | None = None) -> None:
        super().__init__(signal, window)
        self._thresholds = vsc, tau, None, None


class TemporalCoverage(_Windowed):
    """TC+: the words that the positive sum spells, with one of `symbols` levels for each of `segments`."""

    column = POS

    @validate_call
    def __init__(
        self,
        signal: Signal = "h",
        window: Window = None,
        segments: PositiveInt = 5,
        symbols: Annotated[int, Field(ge=2)] = 3,
    ) -> None:
        super().__init__(signal, window)
        if segments > 20 or symbols**segments > _MOST_WORDS:
            raise AbstractionError(f"TC has symbols ** segments words, and allows {_MOST_WORDS:,}. Lower one of them.")
        self._segments, self._symbols = segments, symbols

    def calibrate(self, ranges: Ranges) -> None:
        pooled = self._fit_window(ranges)
        self._mean, self._deviation = float(pooled.mean), float(pooled.deviation) or 1.0
        device, self._segments = ranges.counts.device, min(self._segments, self._steps)
        self._cuts = torch.special.ndtri(torch.arange(self._symbols + 1, device=device) / self._symbols)
        self._powers = self._symbols ** torch.arange(self._segments - 1, -1, -1, device=device)
        # A step that straddles two segments counts toward each, so that they are equal for any window.
        shares = torch.eye(self._segments, device=device).repeat_interleave(self._steps, 0)
        self._shares = shares.view(self._steps, self._segments, -1).sum(1)
        self.weights = ranges.counts.new_ones(self._symbols**self._segments)

    def features(self, summary: Trace) -> Tensor:
        levels = self._levels(summary)
        words = (torch.bucketize(levels, self._cuts[1:-1], right=True) * self._powers).sum(1, keepdim=True)
        return words.masked_fill_(levels.isnan().any(1, keepdim=True), -1)

    def losses(self, summary: Trace, features: Tensor) -> Tensor:
        """The Hamming distance. Ties go to the levels that lie nearer to the wanted intervals."""
        levels = self._levels(summary)[..., None]
        gaps = torch.maximum(self._cuts[:-1] - levels, levels - self._cuts[1:])
        is_wrong = (levels < self._cuts[:-1]) | (levels >= self._cuts[1:])
        wanted = (features[:, None] // self._powers % self._symbols)[..., None] == torch.arange(
            self._symbols, device=features.device
        )
        wrong, apart = torch.stack([is_wrong.float(), gaps.clamp(min=0)]).flatten(2) @ wanted.flatten(1).float().T
        return (wrong + apart / (1 + apart)).nan_to_num_(torch.inf)

    def describe(self, feature: int) -> str:
        return "".join(chr(ord("a") + feature // power % self._symbols) for power in self._powers.tolist())

    def _levels(self, summary: Trace) -> Tensor:
        """Each segment's standardised mean; NaN if the input has no step in it."""
        values = (self._values(summary) - self._mean) / self._deviation
        return (values.nan_to_num(0) @ self._shares) / (values.isfinite().float() @ self._shares)


class NegativeTemporalCoverage(TemporalCoverage):
    """TC-: the same for the negative sum."""

    column = NEG


def _last_step(trace: Trace) -> Trace:
    last = trace.states[torch.arange(len(trace), device=trace.states.device), trace.steps - 1]
    return Trace(last.float()[..., None])


class LayerNeuronCoverage(Conditions):
    """testRNN's NC: the units that have been above `threshold` in the layer's last output."""

    needs_all_data = False

    @validate_call
    def __init__(self, signal: Signal = "h", threshold: float = 0.0) -> None:
        self.summarise, self.signal, self._threshold = _last_step, signal, threshold

    def calibrate(self, ranges: Ranges) -> None:
        self.weights = ranges.counts.new_ones(len(ranges.counts))

    def reached(self, summary: Trace) -> Tensor:
        return (summary.states[..., 0] > self._threshold) & summary.mask

    def losses(self, summary: Trace, features: Tensor) -> Tensor:
        return self._threshold - summary.states[:, features, 0]
