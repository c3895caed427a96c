"""An LSTM's or a GRU's gates. torch never shows them, so they are worked out again from its input and output."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from abstraction.errors import AbstractionError
from abstraction.trace import Trace

GATES = {"lstm": ("i", "f", "g", "o", "c"), "gru": ("r", "z", "n", "i", "f", "g", "c")}


@dataclass(frozen=True)
class _Direction:
    """One direction of the top layer, over `[B, T, ...]`."""

    inputs: Tensor
    states: Tensor
    mask: Tensor | None
    first: Sequence[Tensor]
    """The initial state, and an LSTM's initial cell."""
    weights: Sequence[Tensor]
    has_biases: bool
    is_reversed: bool

    def previous(self) -> Tensor:
        """The state before each step. Padding holds the initial state, which a reversed sequence starts from."""
        first = self.first[0][:, None]
        states = self.states if self.mask is None else torch.where(self.mask[..., None], self.states, first)
        return torch.cat([states[:, 1:], first] if self.is_reversed else [first, states[:, :-1]], 1)

    def parts(self, number: int, count: int, previous: Tensor) -> tuple[Tensor, Tensor]:
        """What the input and the previous state contribute to one of `count` stacked gates."""
        biases = [bias.chunk(count)[number] for bias in self.weights[2:4]] if self.has_biases else [None, None]
        from_input, from_state = (weight.chunk(count)[number] for weight in self.weights[:2])
        return linear(self.inputs, from_input, biases[0]), linear(previous, from_state, biases[1])


def _lstm(direction: _Direction, names: Collection[str]) -> list[Tensor]:
    previous, signals = direction.previous(), {}
    for number, name in enumerate("ifgo"):
        if name in names or ("c" in names and name != "o"):
            from_input, from_state = direction.parts(number, 4, previous)
            signals[name] = (
                from_input.add_(from_state).tanh_() if name == "g" else from_input.add_(from_state).sigmoid_()
            )
    if "c" in names:
        kept, cells = signals["f"], signals["i"] * signals["g"]
        if direction.mask is not None:
            is_padding = ~direction.mask[..., None]
            kept, cells = kept.masked_fill(is_padding, 1), cells.masked_fill_(is_padding, 0)
        cell, steps = direction.first[1], range(cells.shape[1])
        for step in reversed(steps) if direction.is_reversed else steps:
            cell = cells[:, step].addcmul_(kept[:, step], cell)
        signals["c"] = cells
    return [signals[name] for name in names]


def _gru(direction: _Direction, names: Collection[str]) -> list[Tensor]:
    """h = z * h + (1 - z) * n, as an LSTM's c = f * c + i * g. So those names serve for a GRU too."""
    previous, signals, wanted = direction.previous(), {"c": direction.states}, set(names)
    if wanted & set("zfi"):
        signals["z"] = signals["f"] = torch.add(*direction.parts(1, 3, previous)).sigmoid_()
        signals["i"] = 1 - signals["z"]
    if wanted & set("rng"):
        signals["r"] = torch.add(*direction.parts(0, 3, previous)).sigmoid_()
        from_input, from_state = direction.parts(2, 3, previous)
        signals["n"] = signals["g"] = from_input.addcmul_(signals["r"], from_state).tanh_()
    return [signals[name] for name in names]


def read_gates(
    operator: str,
    arguments: Sequence[Any],
    output: Tensor | PackedSequence,
    names: Collection[str],
    lstm: Callable[..., Any],
) -> dict[str, Trace]:
    """The named signals of one call of one of torch's recurrent operators: its top layer's, in both directions."""
    kind = operator.removesuffix("_cell")
    if unknown := [name for name in names if name not in GATES.get(kind, ())]:
        raise no_such_signal(unknown[0], kind)
    run = lstm if kind == "lstm" else torch.gru
    directions, lengths = _cell(arguments, output) if kind != operator else _sequence(run, arguments, output)
    signals = zip(*((_lstm if kind == "lstm" else _gru)(direction, names) for direction in directions), strict=True)
    return {
        name: Trace(torch.cat(parts, 2) if len(parts) > 1 else parts[0], lengths)
        for name, parts in zip(names, signals, strict=True)
    }


def no_such_signal(name: str, kind: str | None = None) -> AbstractionError:
    known = ", ".join(("h", *GATES.get(kind or "", ())))
    return AbstractionError(
        f"The traced layer has no signal {name!r}, only {known}. Set the criterion's 'signal' to one of those, "
        "as in 'criteria: {bc: {signal: h}}', or name an LSTM or a GRU under 'layer'."
    )


def _states(given: Any) -> list[Tensor]:
    return [given] if isinstance(given, Tensor) else list(given)


def _cell(arguments: Sequence[Any], output: Any) -> tuple[list[_Direction], None]:
    inputs, first, *weights = arguments
    has_biases = len(weights) == 4 and weights[2] is not None
    return [_Direction(inputs[:, None], output[:, None], None, _states(first), weights, has_biases, False)], None


def _sequence(run: Callable[..., Any], arguments: Sequence[Any], output: Any) -> tuple[list[_Direction], Tensor | None]:
    at = 2 if isinstance(output, PackedSequence) else 1
    first, (weights, has_biases, layers, _, _, is_bidirectional) = _states(arguments[at]), arguments[at + 1 : at + 7]
    ways = 1 + is_bidirectional
    each, below = len(weights) // (layers * ways), (layers - 1) * ways
    inputs = arguments[0]
    if below:
        lower = [part[:below] for part in first]
        settings = (weights[: below * each], has_biases, layers - 1, *arguments[at + 4 :])
        inputs = run(*arguments[:at], lower if len(lower) > 1 else lower[0], *settings)[0]
    lengths = mask = None
    if isinstance(output, PackedSequence):
        if output.unsorted_indices is not None:
            first = [part.index_select(1, output.unsorted_indices) for part in first]
        inputs = pad_packed_sequence(output._replace(data=inputs), batch_first=True)[0]
        output, lengths = pad_packed_sequence(output, batch_first=True)
        lengths = lengths.to(output.device)
        mask = Trace(output, lengths).mask
    elif not arguments[-1]:
        inputs, output = inputs.transpose(0, 1), output.transpose(0, 1)
    both = _Direction(inputs, output, mask, first, weights, has_biases, False)
    return [
        replace(
            both,
            states=states,
            first=[part[below + way] for part in first],
            weights=weights[(below + way) * each :],
            is_reversed=way == 1,
        )
        for way, states in enumerate(output.chunk(ways, 2))
    ], lengths
