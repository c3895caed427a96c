"""Runs an LSTM's packed batches as padded ones. On a CPU that is three times as quick, and differs only by rounding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from fuzzer.engine.pace import power_of_two
from mutators.recipes import rows_where

# What a flag on the padding adds to the gates i, f, g and o: the cell keeps what it has, and shows none of it.
_HOLD = (-1e4, 1e4, 0.0, -1e4)
_MOST_PADDED = 3


def unpacking(forward: Callable[..., Any]) -> Callable[..., Any]:
    """For the `forward` of an `nn.LSTM`."""

    def unpacking_forward(*args: Any, **kwargs: Any) -> Any:
        # Whatever watches the operators must see the packed call; it can use `run_lstm` itself.
        if (args and isinstance(args[0], Tensor)) or is_in_torch_dispatch_mode():
            return forward(*args, **kwargs)
        with _Unpacking():
            return forward(*args, **kwargs)

    return unpacking_forward


class _Unpacking(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return run_lstm(*args) if func is torch.lstm else func(*args, **kwargs or {})


def run_lstm(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`torch.lstm`."""
    if not isinstance(arguments[1], Tensor):
        return torch.lstm(*arguments)
    data, batch_sizes, (states, cells), weights, has_biases, layers, dropout, is_training, is_bidirectional = arguments
    count, width = states.shape[1:]
    if (
        not (data.is_cpu and len(data) < len(batch_sizes) * count <= _MOST_PADDED * len(data))
        or width != cells.shape[2]
        or (is_training and dropout)
        # Going backwards, the padding comes first, and would wipe out a given state.
        or (is_bidirectional and (states.requires_grad or states.any()))
    ):
        return torch.lstm(*arguments)
    steps, size = _round_up(len(batch_sizes), 8), _round_up(count, 4)
    is_real = torch.arange(size) < pad(batch_sizes, (0, steps - len(batch_sizes)))[:, None]
    places, lasts = rows_where(is_real.flatten()), (is_real.sum(0)[:count] - 1) * size + torch.arange(count)
    states, cells = (pad(part, (0, 0, 0, size - count)) for part in (states, cells))
    values = data.new_zeros(steps * size, data.shape[1]).index_copy_(0, places, data)
    flags, hold = (~is_real).view(-1, 1), torch.tensor(_HOLD).repeat_interleave(width)[:, None]
    ways, each, finals = 1 + is_bidirectional, len(weights) // layers, []
    for layer in range(layers):
        own, first = list(weights[layer * each : (layer + 1) * each]), slice(layer * ways, (layer + 1) * ways)
        own[:: each // ways] = [torch.cat([weight, hold.to(weight)], 1) for weight in own[:: each // ways]]
        flagged = torch.cat([values, flags.to(values)], 1).view(steps, size, -1)
        settings = (has_biases, 1, 0.0, is_training, is_bidirectional, False)
        values, state, cell = torch.lstm(flagged, (states[first], cells[first]), own, *settings)
        values = values.flatten(0, 1)
        finals.append((torch.cat([values[lasts, :width][None], state[1:, :count]]), cell[:, :count]))
    last_states, last_cells = map(torch.cat, zip(*finals, strict=True))
    return values.index_select(0, places), last_states, last_cells


def _round_up(size: int, per_doubling: int) -> int:
    """To one of a few sizes, for each new one has its kernels compiled."""
    unit = power_of_two(size / per_doubling)
    return -(-size // unit) * unit
