import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from abstraction import AbstractionError, Tracer, choose_layer, find_layers

X = torch.randn(5, 7, 4, generator=torch.Generator().manual_seed(0))


class Recurrent(nn.Module):
    """Keeps only the final state, as most classifiers do."""

    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(4, 6, **options)

    def states(self, x):
        return self.rnn(x)[0] if self.rnn.batch_first else self.rnn(x.transpose(0, 1))[0].transpose(0, 1)

    def forward(self, x):
        return self.states(x)[:, -1] * 2


class Looped(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 6)

    def states(self, x):
        state, states = torch.zeros(x.size(0), 6), []
        for step in range(x.size(1)):
            state = self.cell(x[:, step], state)
            states.append(state)
        return torch.stack(states, 1)

    def forward(self, x):
        return self.states(x)[:, -1]


class Overwriting(Recurrent):
    def forward(self, x):
        return self.rnn.forward(x)[0].relu_().mean(1)


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.lower, self.upper = nn.GRU(4, 5, batch_first=True), nn.LSTM(5, 6, batch_first=True)

    def states(self, x):
        return self.upper(self.lower(x)[0])[0]

    def forward(self, x):
        return self.states(x)[:, -1]


MODELS = {
    "lstm": lambda: Recurrent(nn.LSTM, batch_first=True),
    "gru": lambda: Recurrent(nn.GRU, batch_first=True),
    "rnn": lambda: Recurrent(nn.RNN, nonlinearity="relu", batch_first=True),
    "time-major": lambda: Recurrent(nn.LSTM),
    "stacked, bidirectional": lambda: Recurrent(nn.GRU, num_layers=3, bidirectional=True),
    "projected": lambda: Recurrent(nn.LSTM, proj_size=3, batch_first=True),
    "cell": Looped,
    "in-place": lambda: Overwriting(nn.LSTM, batch_first=True),
    "two": Two,
}


def scripted(model, how):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(model) if how == "script" else torch.jit.trace(model, X)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("wrapper", ["plain", "script", "trace"])
@pytest.mark.parametrize("name", MODELS)
def test_the_trace_is_the_hidden_states_and_the_output_is_untouched(name, wrapper):
    model = MODELS[name]().eval()
    with torch.inference_mode():
        expected, states = model(X), model.states(X)
    wrapped = model if wrapper == "plain" else scripted(model, wrapper)
    output, trace = Tracer.of(wrapped, X)(X)
    assert torch.equal(output, expected)
    # torch.jit.trace takes a cell apart, so that its gates' inputs are all that is left to see.
    assert torch.equal(trace.states, states) or (name, wrapper) == ("cell", "trace")
    assert not any("forward" in vars(part) for part in model.modules())


class Packing(nn.Module):
    def __init__(self, sorts):
        super().__init__()
        self.rnn, self.sorts = nn.LSTM(4, 6, batch_first=True, bidirectional=True), sorts

    def forward(self, x, lengths):
        if not self.sorts:
            return self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][0][0]
        lengths, order = lengths.sort(descending=True)
        back = order.argsort()
        return self.rnn(pack_padded_sequence(x[order], lengths, True))[1][0][0][back]


@pytest.mark.parametrize("sorts", [False, True])
@pytest.mark.parametrize("lengths", [[3, 7, 1, 7, 5], [7, 5, 3, 2, 1], [1, 2, 3, 5, 7], [4] * 5])
def test_packed_traces_keep_the_batch_s_order_and_lengths(sorts, lengths):
    model, lengths = Packing(sorts), torch.tensor(lengths)
    layers = find_layers(model, lambda size: model(X[[0] * size], torch.full((size,), 7)))
    with torch.inference_mode():
        trace = Tracer(model, choose_layer(layers)).trace(lambda: model(X, lengths), len(X))[1]["h"]
        assert trace.lengths.tolist() == lengths.tolist()
        for row, length in enumerate(lengths):
            torch.testing.assert_close(trace.states[row, :length], model.rnn(X[row, :length])[0])


def test_a_layer_can_be_named():
    model = Two()
    _, trace = Tracer.of(model, X, "lower")(X)
    assert torch.equal(trace.states, model.lower(X)[0].detach())
    with pytest.raises(AbstractionError, match=r"no traceable layer 'lowr'.*lower"):
        Tracer.of(model, X, "lowr")


@pytest.mark.parametrize("wrapper", ["plain", "script"])
def test_a_cnn_s_trace_is_a_feature_map_read_in_order(wrapper):
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(30, 2))
    images = X[:, None]
    tracer = Tracer.of(model if wrapper == "plain" else scripted(model, wrapper), images, "0")
    torch.testing.assert_close(tracer(images)[1].states, model[0](images).flatten(2).transpose(1, 2))
    assert Tracer.of(model, images).layer.steps == 10


def test_a_transformer_s_trace_is_its_last_block():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    model = nn.Sequential(encoder, nn.Flatten(), nn.Linear(28, 2)).eval()
    output, trace = Tracer.of(model, X)(X)
    with torch.inference_mode():
        assert torch.equal(output, model(X))
        assert torch.equal(trace.states, encoder(X))


def test_a_feed_forward_network_s_trace_is_its_last_hidden_layer():
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 2), nn.Softmax(1))
    assert torch.equal(Tracer.of(model, X[:, 0])(X[:, 0])[1].states[:, 0], model[:2](X[:, 0]).detach())
