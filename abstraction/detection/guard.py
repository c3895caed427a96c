"""A model in serving, with a suspicion score for each input."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from abstraction.detection.detector import Detector
from abstraction.detection.gaussians import Seen
from abstraction.errors import AbstractionError
from abstraction.fingerprint import innermost, parameter_names
from abstraction.scores import answers_in
from abstraction.trace import Trace
from abstraction.tracer import Tracer


class Guard(nn.Module):
    """Takes the model's own arguments, and gives its output, untouched, and the scores `[B]`.

    An input is suspect if its score is above `threshold`. The model must already be on its device.
    """

    def __init__(self, model: nn.Module, detector: str | Path, postprocess: Callable[[Any], Any] | None = None) -> None:
        """`postprocess` is the function that gave the class scores when the detector was fitted, if there was one."""
        super().__init__()
        self.model = model.eval()
        self._detector = Detector.load(detector, next((weight.device for weight in model.parameters()), "cpu"))
        self._detector.require(model)
        facts = self._detector.facts
        if facts.answers == "other" and facts.method != "gaussian":
            raise AbstractionError("This detector must speak each transcript. For serving, fit the default one.")
        if facts.has_postprocess and facts.answers != "other" and postprocess is None:
            raise AbstractionError("This detector reads class scores through a 'postprocess' function. Pass that too.")
        self.threshold, self._postprocess = facts.threshold, postprocess
        self._tracer, self._lock = Tracer(model, facts.layer), threading.Lock()
        self._names = parameter_names(innermost(model))

    @torch.inference_mode()
    def forward(self, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
        with self._lock:  # Tracing wraps a layer for the length of a call.
            output, signals = self._tracer.trace(lambda: self.model(*args, **kwargs), None)
        trace, logits = signals["h"], None
        if self._detector.facts.answers != "other":
            scores = _scores(output if self._postprocess is None else self._postprocess(output))
            # A model may squeeze away its single score's axis, or a single input's.
            scores = scores if scores.ndim == 2 else scores.reshape(len(trace), -1)
            trace, logits = trace.unfolded(len(scores)), self._detector.logits(scores)
        if trace.lengths is None:
            trace = _without_padding(trace, dict(zip(self._names, args, strict=False)) | kwargs)
        return output, self._detector.scorer.score(Seen(trace, logits))


def _scores(output: Any) -> Tensor:
    scores = next((part for part in answers_in(output) if isinstance(part, Tensor) and part.is_floating_point()), None)
    if scores is None:
        raise AbstractionError("The model's output has no class scores. Pass a 'postprocess' function that gives them.")
    return scores


def _without_padding(trace: Trace, arguments: dict[str, Any]) -> Trace:
    mask, steps = arguments.get("attention_mask"), trace.states.shape[1]
    if mask is not None and mask.shape == trace.states.shape[:2]:
        return trace.masked(mask)
    for name, value in arguments.items():
        if "len" in name.lower() and isinstance(value, Tensor) and value.shape == (len(trace),):
            # Where a step covers many samples, the longest input has all of the steps.
            scaled = (value * min(steps / int(value.max()), 1)).round().long()
            return Trace(trace.states, scaled.clamp(min=1).to(trace.states.device))
    return trace
