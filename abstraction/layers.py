"""Which layers of a model can be traced, and which one to trace by default."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from abstraction.errors import AbstractionError
from abstraction.taps import OperatorTap, Role, Sighting, tap_modules, tappable_modules
from abstraction.trace import Trace

Tap = Literal["module", "operator"]

# A path needs a few steps before its transitions say anything.
_FEWEST_USEFUL_STEPS = 4


@dataclass(frozen=True)
class Layer:
    """A traceable layer, and how to read its output as a trace."""

    name: str
    type_name: str
    role: Role
    tap: Tap
    batch_axis: int
    channels_first: bool
    overwritten: bool
    """The model changes the output in place afterwards, so the trace must be a copy."""
    is_presorted: bool
    """Its batch was packed as it came, so the model may have sorted it beforehand."""
    steps: int
    """For the input that the layer was found with."""
    width: int

    def read(self, value: Tensor | PackedSequence, batch_size: int | None) -> Trace:
        return _as_trace(value, batch_size, self.batch_axis, self.channels_first)


def _as_trace(value: Tensor | PackedSequence, batch_size: int | None, batch_axis: int, channels_first: bool) -> Trace:
    if isinstance(value, PackedSequence):
        states, lengths = pad_packed_sequence(value, batch_first=True)
        return Trace(states, lengths.to(states.device))
    if value.is_nested:
        lengths = torch.tensor([len(row) for row in value.unbind()], device=value.device)
        return Trace(value.to_padded_tensor(0.0), lengths)
    value = value.movedim(batch_axis, 0)
    if channels_first:
        value = value.movedim(1, -1)
    # Frames or sentences that the model folded into the batch become further steps.
    return Trace(value.reshape(batch_size or len(value), -1, value.shape[-1]))


def find_layers(model: nn.Module, call: Callable[[int], object]) -> list[Layer]:
    """The traceable layers, in the order in which they finish. `call(n)` runs the model on n equal inputs."""
    layers = survey(model, call, "module")
    has_weights = any(layer.role in ("recurrent", "convolution", "dense") for layer in layers)
    is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())
    if has_weights and not is_scripted and not any(layer.is_presorted for layer in layers):
        return layers
    operators = survey(model, call, "operator")
    if not has_weights:
        return operators or layers
    # Only the operators show how a batch was sorted for packing, and RNNs inside scripted parts.
    found = {layer.name: layer for layer in layers}
    for layer in operators:
        if layer.role == "recurrent" and (layer.is_presorted or layer.name not in found):
            found[layer.name] = layer
    return list(found.values())


def choose_layer(layers: Sequence[Layer], name: str | None = None) -> Layer:
    """The named layer; else the last RNN, the last block or feature map, or the last hidden layer."""
    names = [layer.name for layer in layers]
    if name is not None:
        if name not in names:
            nearest = get_close_matches(name, names, n=8, cutoff=0)
            raise AbstractionError(f"The model has no traceable layer {name!r}. The nearest are: {', '.join(nearest)}.")
        return layers[names.index(name)]
    if not layers:
        raise AbstractionError(
            "No layer of the model gives one output per input, so there is nothing to trace. "
            "The model must run torch.nn layers on a whole batch."
        )
    # The last layer with weights computes the answer; what comes before it is hidden.
    answer = max((i for i, layer in enumerate(layers) if layer.role in ("convolution", "dense")), default=0)
    hidden = layers[:answer] or layers
    sequences = [layer for layer in hidden if layer.steps >= _FEWEST_USEFUL_STEPS and layer.width > 1]
    preferences = (
        [layer for layer in layers if layer.role == "recurrent"],
        [layer for layer in sequences if layer.role == "block"],
        sequences,
        hidden,
    )
    return next(preferred[-1] for preferred in preferences if preferred)


@dataclass(frozen=True)
class _Call:
    sighting: Sighting
    snapshot: Tensor
    """Some of the output's values as the layer left them."""
    channels: int | None
    """Those of the convolution just before, if the latest layer with weights was one."""


def survey(model: nn.Module, call: Callable[[int], object], tap: Tap) -> list[Layer]:
    """The layers that one way of tapping shows."""
    # The batch axis is the one that grows with the batch.
    two, three = (_record(model, call, size, tap) for size in (2, 3))
    layers = (_describe(calls, three.get(name, []), tap) for name, calls in two.items())
    return [layer for layer in layers if layer is not None]


def _record(model: nn.Module, call: Callable[[int], object], size: int, tap: Tap) -> dict[str, list[_Call]]:
    calls: dict[str, list[_Call]] = {}
    channels = None

    def listen(sighting: Sighting) -> None:
        nonlocal channels
        if sighting.role in ("recurrent", "convolution", "dense"):
            channels = sighting.value.data.shape[1] if sighting.role == "convolution" else None
        earlier = calls.pop(sighting.name, [])
        calls[sighting.name] = [*earlier, _Call(sighting._replace(arguments=()), _sample(sighting.value), channels)]

    tapped = OperatorTap(OperatorTap.owners(model), listen)
    with torch.inference_mode(), tapped if tap == "operator" else tap_modules(tappable_modules(model), listen):
        call(size)
    return calls


def _sample(value: Tensor | PackedSequence) -> Tensor:
    data = value.data if isinstance(value, PackedSequence) else value
    return (data.unbind()[0] if data.is_nested else data).flatten()[:4096].clone()


@torch.inference_mode()
def _describe(two: list[_Call], three: list[_Call], tap: Tap) -> Layer | None:
    if len(two) != len(three) or not two[0].snapshot.is_floating_point():
        return None
    axes = {_batch_axis(small.sighting, large.sighting) for small, large in zip(two, three, strict=True)}
    batch_axis = axes.pop()
    if axes or batch_axis is None:
        return None
    name, type_name, role, value, _ = two[0].sighting
    shape, channels = (() if isinstance(value, PackedSequence) or value.is_nested else value.shape), two[0].channels
    # After a convolution, channels come first, unless the model has moved them to the end.
    channels_first = channels is not None and len(shape) > 2 and (shape[1] == channels or shape[-1] != channels)
    parts = [_as_trace(call.sighting.value, 2, batch_axis, channels_first).states for call in two]
    if len({part.shape[2] for part in parts}) > 1:
        return None
    return Layer(
        name,
        type_name,
        role,
        tap,
        batch_axis,
        channels_first,
        overwritten=any(not torch.equal(call.snapshot, _sample(call.sighting.value)) for call in two),
        is_presorted=isinstance(value, PackedSequence) and (tap == "operator" or value.sorted_indices is None),
        steps=sum(part.shape[1] for part in parts),
        width=parts[0].shape[2],
    )


def _batch_axis(two: Sighting, three: Sighting) -> int | None:
    small, large = two.value, three.value
    if isinstance(small, PackedSequence) or isinstance(large, PackedSequence):
        return 0 if isinstance(small, PackedSequence) and small.batch_sizes[0] == 2 else None
    if small.is_nested:
        return 0
    if small.ndim < 2 or small.ndim != large.ndim or small.numel() == 0:
        return None
    grown = [axis for axis in range(small.ndim) if small.shape[axis] != large.shape[axis]]
    if len(grown) != 1 or small.shape[grown[0]] * 3 != large.shape[grown[0]] * 2:
        return None
    return grown[0]
