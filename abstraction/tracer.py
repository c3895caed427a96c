"""Runs an unedited model and returns one layer's trace beside its output."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from abstraction.errors import AbstractionError
from abstraction.gates import no_such_signal, read_gates
from abstraction.layers import Layer, choose_layer, find_layers
from abstraction.neurons import Neurons
from abstraction.taps import OperatorTap, Sighting, precision_of, tap_modules, tappable_modules
from abstraction.trace import Trace

Signals = dict[str, Trace]
"""`h`, the traced layer's states, and whichever of its gates and of the model's `neurons` were asked for."""


class Tracer:
    """Traces one layer. The model is left as it was between calls."""

    def __init__(
        self, model: nn.Module, layer: Layer, neurons: Neurons | None = None, lstm: Callable[..., Any] = torch.lstm
    ) -> None:
        """`lstm` stands in for torch's, wherever the tracer has to call that itself."""
        self.model, self.layer, self.neurons, self._lstm = model, layer, neurons, lstm
        self._owners = OperatorTap.owners(model)
        self._modules = {name: entry for name, entry in tappable_modules(model).items() if name == layer.name}

    @classmethod
    def of(cls, model: nn.Module, example: Tensor, layer: str | None = None) -> "Tracer":
        """For a model that takes one tensor, of which `example` is a batch."""

        def call(size: int) -> Any:
            return model(torch.cat([example[:1]] * size))

        return cls(model, choose_layer(find_layers(model, call), layer), Neurons(model, call))

    def __call__(self, inputs: Tensor, signal: str = "h") -> tuple[Any, Trace]:
        """The output and one signal of a model that takes one tensor."""
        with torch.inference_mode():
            output, signals = self.trace(lambda: self.model(inputs), len(inputs), [signal])
        return output, signals[signal]

    def needs_inference_mode(self, names: Collection[str]) -> bool:
        """With gradients on, torch takes its recurrent operators apart before they can be seen."""
        return self.layer.tap == "operator" or bool(_gates_among(names))

    def trace(
        self,
        call: Callable[[], Any],
        batch_size: int | None,
        names: Collection[str] = (),
        unpad: Callable[[Trace], Trace] | None = None,
        unpads_neurons: bool = True,
    ) -> tuple[Any, Signals]:
        """The result of `call`, which runs the model in any way, and the signals.

        Without `batch_size`, what the model has folded into its batch stays there.
        For a padded batch, `unpad` gives a trace its lengths where packing has not.
        """
        states: list[Trace] = []
        calls: list[Sighting] = []

        def listen(sighting: Sighting) -> None:
            if sighting.name == self.layer.name:
                part = self.layer.read(sighting.value, batch_size)
                states.append(Trace(part.states.clone(), part.lengths) if self.layer.overwritten else part)

        def listen_to_operators(sighting: Sighting) -> None:
            if self.layer.tap == "operator":
                listen(sighting)
            if gates and sighting.name == self.layer.name and sighting.role == "recurrent":
                value: Any = sighting.value
                calls.append(sighting._replace(value=value.clone()) if self.layer.overwritten else sighting)

        gates = _gates_among(names)
        with ExitStack() as taps:
            if "neurons" in names:
                read_neurons = taps.enter_context(
                    self.watching_neurons(batch_size, unpads_neurons and unpad is not None)
                )
            if self.layer.tap == "module":
                taps.enter_context(tap_modules(self._modules, listen))
            if self.needs_inference_mode(names):
                taps.enter_context(OperatorTap(self._owners, listen_to_operators, self._lstm))
            output = call()
        if not states:
            raise AbstractionError(
                f"The traced layer {self.layer.name!r} did not run for these inputs. Name one that always does."
            )
        signals = {"h": _end_to_end(states)} | (self._gates(calls, gates, batch_size) if gates else {})
        if unpad is not None:
            signals = {name: unpad(trace) if trace.lengths is None else trace for name, trace in signals.items()}
        return output, signals | ({"neurons": read_neurons(signals["h"])} if "neurons" in names else {})

    def watching_neurons(
        self, batch_size: int | None, is_padded: bool
    ) -> AbstractContextManager[Callable[[Trace], Trace]]:
        assert self.neurons is not None, "a tracer for neurons must be given them"
        # Allowing for padding keeps every layer's output, which is too much for a transformer.
        return self.neurons.watching(batch_size, is_padded and self.layer.role == "recurrent")

    def _gates(self, calls: list[Sighting], names: list[str], batch_size: int | None) -> Signals:
        if not calls:
            raise no_such_signal(names[0])
        with precision_of(calls[0].arguments):
            parts = [read_gates(call.type_name, call.arguments, call.value, names, self._lstm) for call in calls]
        return {
            name: _end_to_end([part[name].unfolded(batch_size or len(part[name])) for part in parts]) for name in names
        }


def _gates_among(names: Collection[str]) -> list[str]:
    return [name for name in names if name not in ("h", "neurons")]


def _end_to_end(parts: list[Trace]) -> Trace:
    """A layer that runs several times, such as a cell in a loop, adds steps with each call."""
    if len(parts) == 1:
        return parts[0]
    trace = Trace(torch.cat([part.states for part in parts], 1))
    if all(part.lengths is None for part in parts):
        return trace
    return trace.masked(torch.cat([part.mask for part in parts], 1))
