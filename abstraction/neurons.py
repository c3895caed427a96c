"""The neurons of a whole model: each dense or recurrent unit, and each channel of a convolution."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from abstraction.errors import AbstractionError
from abstraction.layers import Layer, survey
from abstraction.taps import Role, Sighting, tap_modules, tappable_modules
from abstraction.trace import Trace

VALUE, SCALED, LAYER = range(3)
"""The signal `neurons` is a trace with one step for each neuron, `[B, N, 3]`. These are its columns: the mean over
positions, the same with its layer's output scaled to 0..1, and that layer's number."""

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase, nn.RNNCellBase)
_FOLLOWING = ("torch.nn.modules.activation", "torch.nn.modules.batchnorm", "torch.nn.modules.normalization")


class _Reduced(NamedTuple):
    mean: Tensor
    positions: Tensor
    lowest: Tensor
    highest: Tensor

    def merged(self, other: "_Reduced") -> "_Reduced":
        positions = self.positions + other.positions
        mean = self.mean.lerp(other.mean, other.positions / positions)
        return _Reduced(mean, positions, self.lowest.minimum(other.lowest), self.highest.maximum(other.highest))


class Neurons:
    """A layer's output is taken after the normalisation and activation modules that directly follow it."""

    def __init__(self, model: nn.Module, call: Callable[[int], object]) -> None:
        """`call(n)` runs the model on n equal inputs."""
        self._model, self._call = model, call

    @cached_property
    def layers(self) -> dict[str, tuple[Layer, int]]:
        """Each layer with weights, and how many modules follow it."""
        sightings: list[Sighting] = []
        with torch.inference_mode(), tap_modules(self._modules, sightings.append):
            self._call(2)
        found = {layer.name: layer for layer in survey(self._model, self._call, "module")}
        layers: dict[str, tuple[Layer, int]] = {}
        for place, sighting in enumerate(sightings):
            if self._has_weights(sighting) and sighting.name in found:
                following = takewhile(lambda later, s=sighting: self._follows(later, s), sightings[place + 1 :])  # type: ignore[misc]
                count = len(list(following))
                layers[sighting.name] = found[sighting.name], min(count, layers.get(sighting.name, (None, count))[1])
        if not layers:
            raise AbstractionError(
                "Neuron coverage needs a model whose dense, convolutional or recurrent layers run as torch.nn modules. "
                "If this one is TorchScript, load its Python form; otherwise choose another strategy or criterion."
            )
        return layers

    @contextmanager
    def watching(self, batch_size: int | None, is_padded: bool = False) -> Iterator[Callable[[Trace], Trace]]:
        """Yields a function that gives the signal, from the traced layer's states, once the model has run.

        If the batch `is_padded`, a layer with as many steps as that one is taken to have its padding too.
        """
        layers, reduced, put_off = self.layers, defaultdict(list), list[tuple[str, Tensor]]()
        layer, waiting = None, -1

        def listen(sighting: Sighting) -> None:
            nonlocal layer, waiting
            layer, waiting = layers.get(sighting.name, (layer, waiting - 1))
            if layer is not None and waiting == 0:
                # Reduced or copied at once, because an in-place operation may be next.
                trace = layer.read(sighting.value, batch_size)
                if is_padded and trace.lengths is None and trace.states.shape[1] > 1:
                    put_off.append((layer.name, trace.states.clone()))
                else:
                    reduced[layer.name].append(_reduce(trace))

        def signal(traced: Trace) -> Trace:
            for name, states in put_off:
                lengths = traced.lengths if states.shape[1] == traced.states.shape[1] else None
                reduced[name].append(_reduce(Trace(states, lengths)))
            return self._signal(reduced)

        with tap_modules(self._modules, listen):
            yield signal

    def incoming_weights(self) -> Tensor:
        """Each neuron's mean incoming weight, `[N]`."""
        means = []
        for name, (layer, _) in self.layers.items():
            module = self._modules[name][0]
            if isinstance(module, nn.RNNBase):
                top = module.all_weights[-1 - module.bidirectional :]
                matrices = [weights[-1 if module.proj_size else 0] for weights in top]
            else:
                matrices = [module.weight_ih if isinstance(module, nn.RNNCellBase) else module.weight]  # type: ignore[list-item]
            # A recurrent unit has a row for each of its gates.
            means += [m.flatten(1).mean(1).view(-1, layer.width // len(matrices)).mean(0) for m in matrices]
        return torch.cat(means).detach().float()

    def _signal(self, reduced: dict[str, list[_Reduced]]) -> Trace:
        ran = next(iter(reduced.values()))[0].mean
        columns = []
        for number, (name, (layer, _)) in enumerate(self.layers.items()):
            if name in reduced:
                value, _, lowest, highest = reduce(_Reduced.merged, reduced[name])
                # A constant layer activates nothing.
                scaled = (value.detach() - lowest).div_(highest - lowest).nan_to_num_(0, 0, 0)
            else:
                value = scaled = ran.new_zeros(len(ran), layer.width)
            columns.append((value, scaled, scaled.new_full((1, layer.width), number).expand_as(scaled)))
        joined = torch.cat([part for parts in zip(*columns, strict=True) for part in parts], 1)
        return Trace(joined.unflatten(1, (3, -1)).mT)

    @cached_property
    def _modules(self) -> dict[str, tuple[nn.Module, Role]]:
        return {
            name: entry
            for name, entry in tappable_modules(self._model).items()
            if isinstance(entry[0], _WEIGHTED) or _is_follower(entry[0])
        }

    def _has_weights(self, sighting: Sighting) -> bool:
        return isinstance(self._modules[sighting.name][0], _WEIGHTED)

    def _follows(self, later: Sighting, layer: Sighting) -> bool:
        is_plain = isinstance(layer.value, Tensor) and not layer.value.is_nested and layer.role != "recurrent"
        return is_plain and not self._has_weights(later) and later.value.data.shape == layer.value.data.shape


def _is_follower(module: nn.Module) -> bool:
    # Hugging Face has activation classes of its own.
    is_known = type(module).__module__ in _FOLLOWING or type(module).__name__.endswith("Activation")
    return is_known and next(module.children(), None) is None


def _reduce(trace: Trace) -> _Reduced:
    states, positions = trace.states.float(), trace.steps[:, None].float()
    lowest, highest = Trace(states, trace.lengths).extremes()
    if trace.lengths is not None:
        mean = (states * trace.mask[..., None]).sum(1) / positions
    else:
        mean = states.squeeze(1).clone() if states.shape[1] == 1 else states.mean(1)
    return _Reduced(mean, positions, lowest[:, None], highest[:, None])
