"""The recomputed gates, against cells written out by hand."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from abstraction import AbstractionError, Tracer, choose_layer, find_layers

X = torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(0))
LENGTHS = [3, 6, 1, 4]


def by_hand(rnn, sequence, first):
    """One sequence `[T, D]`, one step at a time. Gives each signal of the top layer, `[T, directions * H]`."""
    is_lstm, ways = isinstance(rnn, nn.LSTM), 1 + rnn.bidirectional
    for layer in range(rnn.num_layers):
        directions = []
        for way in range(ways):

            def weight(name, suffix=f"_l{layer}" + "_reverse" * way):
                return getattr(rnn, name + suffix, 0)

            h, c, steps = first[0][layer * ways + way], first[-1][layer * ways + way], []
            for x in sequence.flip(0) if way else sequence:
                a, b = weight("weight_ih") @ x + weight("bias_ih"), weight("weight_hh") @ h + weight("bias_hh")
                if is_lstm:
                    i, f, g, o = (a + b).chunk(4)
                    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
                    c = f * c + i * g
                    h = weight("weight_hr") @ (o * c.tanh()) if rnn.proj_size else o * c.tanh()
                    steps.append({"i": i, "f": f, "g": g, "o": o, "c": c, "h": h})
                else:
                    r, z, _ = (a + b).sigmoid().chunk(3)
                    n = (a.chunk(3)[2] + r * b.chunk(3)[2]).tanh()
                    h = z * h + (1 - z) * n
                    steps.append({"r": r, "z": z, "n": n, "f": z, "i": 1 - z, "g": n, "c": h, "h": h})
            directions.append(steps[::-1] if way else steps)
        signals = {
            name: torch.cat([torch.stack([step[name] for step in steps]) for steps in directions], 1)
            for name in directions[0][0]
        }
        sequence = signals["h"]
    return signals


class Reader(nn.Module):
    def __init__(self, rnn, is_packed):
        super().__init__()
        self.rnn, self.is_packed = rnn, is_packed
        sizes = [rnn.proj_size or 7, 7] if isinstance(rnn, nn.LSTM) else [7]
        self.first = [torch.randn(rnn.num_layers * (1 + rnn.bidirectional), 4, size) for size in sizes]

    def forward(self, x):
        first = tuple(part[:, : len(x)].contiguous() for part in self.first)
        if self.is_packed:
            inputs = pack_padded_sequence(x, LENGTHS[: len(x)], batch_first=True, enforce_sorted=False)
        else:
            inputs = x if self.rnn.batch_first else x.transpose(0, 1)
        return self.rnn(inputs, first if len(first) == 2 else first[0])[0].data


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {}),
        (nn.LSTM, {"num_layers": 3, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"num_layers": 2, "proj_size": 3, "bias": False}),
        (nn.GRU, {"batch_first": True}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True}),
    ],
)
@torch.inference_mode()
def test_every_signal_of_a_layer(kind, options, is_packed):
    torch.manual_seed(0)
    model = Reader(kind(5, 7, **options), is_packed)
    tracer = Tracer(model, choose_layer(find_layers(model, lambda size: model(X[:size]))))
    lengths = LENGTHS if is_packed else [6] * 4
    expected = [by_hand(model.rnn, X[row, :n], [part[:, row] for part in model.first]) for row, n in enumerate(lengths)]
    output, signals = tracer.trace(lambda: model(X), 4, list(expected[0]))
    assert torch.equal(output, model(X))
    for name, trace in signals.items():
        assert trace.steps.tolist() == lengths
        for row, length in enumerate(lengths):
            torch.testing.assert_close(trace.states[row, :length], expected[row][name], atol=2e-6, rtol=0)


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(5, 7)

    def forward(self, x):
        state = (x.new_zeros(x.shape[0], 7), x.new_zeros(x.shape[0], 7))
        for step in x.unbind(1):
            state = self.cell(step, state)
        return state[0]


@pytest.mark.parametrize("wrap", [lambda model: model, torch.jit.script])
@torch.no_grad()
def test_a_cell_in_a_loop(wrap):
    model, rnn = Loop(), nn.LSTM(5, 7)
    rnn.load_state_dict({f"{name}_l0": value for name, value in model.cell.state_dict().items()})
    expected = by_hand(rnn, X[2], torch.zeros(2, 1, 7))
    with torch.jit.optimized_execution(False):
        tracer = Tracer.of(wrap(model), X)
        for name in "ifgoc":
            torch.testing.assert_close(tracer(X, name)[1].states[2], expected[name], atol=2e-6, rtol=0)


@pytest.mark.parametrize(("kind", "known"), [(nn.GRU, "only h, r, z"), (nn.RNN, "only h. ")])
def test_a_gate_that_the_layer_lacks_is_refused(kind, known):
    with pytest.raises(AbstractionError, match=f"no signal 'o', {known}"):
        Tracer.of(Reader(kind(5, 7), False), X)(X, "o")
