"""Runs an unedited model and returns one layer's trace beside its output."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from abstraction.errors import AbstractionError
from abstraction.layers import Layer, choose_layer, find_layers
from abstraction.taps import Listener, OperatorTap, Sighting, tap_modules, tappable_modules
from abstraction.trace import Trace


class Tracer:
    """Traces one layer. The model is left as it was between calls."""

    def __init__(self, model: nn.Module, layer: Layer) -> None:
        self.model = model
        self.layer = layer
        self._owners = OperatorTap.owners(model)
        self._modules = {name: entry for name, entry in tappable_modules(model).items() if name == layer.name}

    @classmethod
    def of(cls, model: nn.Module, example: Tensor, layer: str | None = None) -> "Tracer":
        """For a model that takes one tensor, of which `example` is a batch."""
        layers = find_layers(model, lambda size: model(torch.cat([example[:1]] * size)))
        return cls(model, choose_layer(layers, layer))

    def __call__(self, inputs: Tensor) -> tuple[Any, Trace]:
        """The output and the trace of a model that takes one tensor."""
        with torch.inference_mode():
            return self.trace(lambda: self.model(inputs), len(inputs))

    def trace(self, call: Callable[[], Any], batch_size: int) -> tuple[Any, Trace]:
        """The result of `call`, which runs the model in any way under inference mode, and the trace."""
        parts: list[Trace] = []

        def listen(sighting: Sighting) -> None:
            if sighting.name == self.layer.name:
                part = self.layer.read(sighting.value, batch_size)
                parts.append(Trace(part.states.clone(), part.lengths) if self.layer.overwritten else part)

        with self._tap(listen):
            output = call()
        if not parts:
            raise AbstractionError(
                f"The traced layer {self.layer.name!r} did not run for these inputs. Name one that always does."
            )
        return output, _end_to_end(parts)

    def _tap(self, listen: Listener) -> AbstractContextManager[object]:
        if self.layer.tap == "operator":
            return OperatorTap(self._owners, listen)
        return tap_modules(self._modules, listen)


def _end_to_end(parts: list[Trace]) -> Trace:
    """A layer that runs several times, such as a cell in a loop, adds steps with each call."""
    if len(parts) == 1:
        return parts[0]
    trace = Trace(torch.cat([part.states for part in parts], 1))
    if all(part.lengths is None for part in parts):
        return trace
    return trace.masked(torch.cat([part.mask for part in parts], 1))
