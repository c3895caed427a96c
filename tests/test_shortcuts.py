"""The quicker ways to run a model give what the plain way gives."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from abstraction import Tracer
from fuzzer.config import Config, read_config
from fuzzer.engine.frontier import Frontier
from fuzzer.model.runner import _alike
from fuzzer.model.target import Target
from fuzzer.model.unpacking import unpacking
from fuzzer.project import Project
from fuzzer.setup.subject import load_subject
from mutators import Batch
from tests.support import ROOT


@given(
    st.lists(st.integers(1, 21), min_size=1, max_size=11),
    st.fixed_dictionaries({"num_layers": st.integers(1, 3), "bidirectional": st.booleans(), "bias": st.booleans()}),
    st.booleans(),
)
def test_an_unpacked_lstm_has_the_same_outputs_states_and_gradients(lengths, options, has_state):
    torch.manual_seed(0)
    lstm, inputs = nn.LSTM(3, 5, batch_first=True, **options), torch.randn(len(lengths), 21, 3, requires_grad=True)
    shape = (2, options["num_layers"] * (1 + options["bidirectional"]), len(lengths), 5)
    state = tuple(torch.randn(shape)) if has_state else None

    def results(forward):
        output, finals = forward(pack_padded_sequence(inputs, lengths, True, False), state)
        total = sum(part.square().sum() for part in (output.data, *finals))
        return output.data, *finals, *torch.autograd.grad(total, [inputs, *lstm.parameters()])

    torch.testing.assert_close(results(unpacking(lstm.forward)), results(lstm.forward), atol=1e-4, rtol=1e-4)


def test_a_ragged_batch_is_really_unpacked():
    with torch.profiler.profile() as profile:
        unpacking(nn.LSTM(3, 5).forward)(pack_padded_sequence(torch.ones(9, 2, 3), [9, 7]))
    assert "aten::index_copy_" in {event.name for event in profile.events()}


@pytest.mark.parametrize("flatten", [lambda maps: maps.view(len(maps), -1), lambda maps: maps.flatten(1)])
def test_a_rough_twin_is_close_and_leaves_no_mark_on_the_model(flatten):
    class Model(nn.Conv2d):
        def forward(self, images):
            self.last = super().forward(images)
            return flatten(self.last)

    torch.manual_seed(0)
    model = nn.Sequential(Model(3, 4, 3), nn.Linear(144, 2))
    target = Target(Project(Config(model="", kind="image", seeds=""), Path.cwd()), torch.device("cpu"), [model])
    batch = Batch(torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8))
    target.attach(batch, None)
    exact, rough = target.outputs(batch), target.rough_twin(batch).outputs(batch)
    assert torch.allclose(rough, exact, atol=0.02) and not torch.equal(rough, exact)
    assert model[0].last.dtype == torch.float32 and torch.equal(target.outputs(batch), exact)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_gates_of_a_model_that_has_its_own_autocast(kind):
    class Model(nn.Sequential):
        def forward(self, inputs):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.is_rough):
                return super().forward(inputs)[0]

    torch.manual_seed(0)
    model, inputs, gates = Model(nn.Linear(3, 4), kind(4, 5, batch_first=True)), torch.rand(4, 6, 3), []
    for model.is_rough in (False, True):
        gates.append(Tracer.of(model, inputs)(inputs, "f")[1].states.float())
    assert torch.allclose(*gates, atol=0.02)


@given(st.lists(st.integers(0, 300), max_size=300), st.integers(1, 200))
def test_chunks_of_alike_lengths_hold_every_row_once(lengths, chunk):
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    chunks = list(_alike(order, lengths, chunk))
    assert [row for rows in chunks for row in rows] == order and all(0 < len(rows) <= chunk for rows in chunks)


@given(st.integers(0, 1000))
def test_a_mask_and_a_list_of_features_have_the_same_pioneers(seed):
    random = np.random.RandomState(seed)
    met, weights = torch.tensor(random.rand(12, 30) < 0.1), torch.tensor(random.rand(33) < 0.5).float()
    frontier, among = Frontier({"c": weights}), torch.tensor(random.rand(12) < 0.6).nonzero()[:, 0]
    firsts = {int(among[met[among, f]][0]) for f in range(30) if weights[f] and met[among, f].any()}
    listed = torch.where(met, torch.arange(30), -1)
    assert set(frontier.pioneers("c", met, among)) == set(frontier.pioneers("c", listed, among)) == firsts


@pytest.mark.parametrize(
    "choice",
    [
        "torch.set_float32_matmul_precision('medium')",
        "b.cudnn.conv.fp32_precision = 'ieee'; b.cuda.matmul.fp32_precision = 'tf32'",
        "b.fp32_precision = 'tf32'",
    ],
)
def test_full_precision_overrides_a_model_s_own_choice_and_puts_it_back(choice):
    script = f"""
import torch
from fuzzer.model.precision import full_precision
b = torch.backends
{choice}
now = lambda: [each.fp32_precision for each in (b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul)]
before = now()
with full_precision():
    assert now() == ["ieee"] * 4 and not b.cudnn.allow_tf32 and not b.cuda.matmul.allow_tf32
assert now() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("criteria", [{}, {"bc": None}])
def test_padding_changes_neither_the_neurons_nor_their_gradients(shared, criteria):
    settings = {"strategy": "dlfuzz", "criteria": criteria}
    subject = load_subject(Project(*read_config(ROOT / "examples/spoken_digits.yaml", settings)))
    assert subject.runner.batching == "padded"
    target, clips = subject.target, subject.mutator.originals[:40:8]

    def run(clips):
        batch, signals = Batch.of(clips, target.device), ["neurons", *"f" * len(criteria)]
        _, traces, gradients = target.differentiate(batch, signals, lambda _, n: n.states[..., 0].sum(1, keepdim=True))
        return traces["neurons"].states, gradients

    neurons, gradients = run(clips)
    for row, clip in enumerate(clips):
        alone = run([clip])
        assert torch.allclose(neurons[row], alone[0][0], atol=1e-4)
        assert torch.allclose(gradients[row, :, : len(clip)], alone[1][0], atol=1e-3 * alone[1].abs().max())


_LISTENER = """
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.rnn = nn.Conv1d(1, {channels}, {hop}, {hop}), nn.GRU({channels}, 8, batch_first=True)
        self.pool, self.head = nn.AvgPool1d(80 // {hop}), nn.Linear(8, 3)

    def forward(self, waves, lengths):
        states = self.rnn(self.pool(self.front(waves[:, None])).mT)[0]
        return self.head(states[range(len(waves)), lengths // 80 - 1])
"""


@pytest.mark.parametrize(("channels", "hop", "batching"), [(4, 80, "padded"), (4, 40, "equal"), (200, 80, "equal")])
def test_neurons_share_padded_batches_only_where_that_is_exact_and_cheap(tmp_path, channels, hop, batching):
    (tmp_path / "model.py").write_text(_LISTENER.format(channels=channels, hop=hop))
    torch.manual_seed(0)
    np.save(tmp_path / "seeds.npy", (torch.rand(6, 1600) / 2).numpy())
    config = Config(model="model.py:Model", kind="audio", seeds="seeds.npy", sample_rate=8000)
    assert load_subject(Project(config, tmp_path)).runner.batching == "padded"
    assert load_subject(Project(config, tmp_path).changed(strategy="dlfuzz")).runner.batching == batching
