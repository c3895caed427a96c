"""Unedited models of many shapes, through whole campaigns."""

import json

import numpy as np
import pytest
import soundfile
import torch

import fuzzer
from fuzzer.config import read_config
from fuzzer.model.runner import Reading
from fuzzer.project import Project
from fuzzer.setup.subject import load_subject
from mutators import Batch
from tests.support import add_code, assert_consistent, contents, run

WRAPPED = """
class Stateful(Reader):
    state = None
    def forward(self, images):
        _, self.state = self.rnn(images[:, 0], self.state)
        return self.head(self.state[0])
def stateful():
    model = Stateful()
    model.load_state_dict(load().state_dict())
    return model
def reset(model):
    model.state = None

double = lambda: load().double()
half = lambda: load().half()
bfloat = lambda: load().bfloat16()
parallel = lambda: nn.DataParallel(load())
compiled = lambda: torch.compile(load())
scripted = lambda: torch.jit.trace(load(), torch.zeros(2, 1, 8, 8))
as_tuple = lambda scores: (scores[:, None].expand(-1, 8, -1), scores, None)
as_dict = lambda scores: {"features": -scores, "logits": scores}
as_array = lambda scores: scores.softmax(1).numpy()
as_keywords = lambda images: {"images": images}
state_first = lambda scores: (-scores[None], scores)

class Conditioned(Reader):
    config = type("Backbone", (), {"id2label": {0: "LABEL_0", 1: "LABEL_1"}})
    def forward(self, images, writer):
        return super().forward(images)
def conditioned():
    model = Conditioned()
    model.load_state_dict(load().state_dict())
    return model
with_writer = lambda images: (images, torch.full((len(images),), 2))
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings",
    [
        *({"model": f"model.py:{name}"} for name in ("double", "parallel", "compiled", "scripted")),
        {"model": "model.py:stateful", "reset": "model.py:reset"},
        *({"postprocess": f"model.py:{name}"} for name in ("as_tuple", "as_dict", "as_array", "state_first")),
        {"preprocess": "model.py:as_keywords"},
        {"model": "model.py:conditioned", "preprocess": "model.py:with_writer"},
    ],
    ids=str,
)
def test_a_wrapped_model_gives_the_plain_one_s_campaign(toy, tmp_path, settings):
    add_code(toy, WRAPPED)
    plain, wrapped = (
        run(toy, tmp_path / name, 1000, strategy="random", **s) for name, s in (("a", {}), ("b", settings))
    )
    assert (wrapped.faults, wrapped.failures) == (plain.faults, plain.failures) and plain.faults
    assert wrapped.coverage == pytest.approx(plain.coverage, abs=0.005)


@pytest.mark.parametrize("name", ["half", "bfloat"])
def test_half_precision(toy, out, name):
    add_code(toy, WRAPPED)
    assert fuzzer.check(toy, set={"model": f"model.py:{name}"}).batching == "padded"
    assert run(toy, out, 1000, model=f"model.py:{name}").faults


def test_state_between_calls_is_caught(toy):
    add_code(toy, WRAPPED)
    with pytest.raises(fuzzer.UserError, match="'reset'"):
        fuzzer.check(toy, set={"model": "model.py:stateful"})


@pytest.mark.parametrize(
    ("fault", "error"), [("raise ValueError('too dark')", "too dark"), ("images[dark] = torch.nan", "")]
)
def test_a_mutant_that_raises_or_gives_nan_is_a_finding_of_its_own(toy, out, tmp_path, fault, error):
    code = f"""
def fragile(images):
    dark = images.amax((1, 2, 3)) < 0.7
    if dark.any():
        {fault}
    return images
"""
    add_code(toy, code)
    status = run(toy, out, preprocess="model.py:fragile", train=None)
    assert status.executions == 3000 and 0 < status.error_faults < status.faults
    assert_consistent(out)
    fuzzer.export(out, tmp_path / "all.npz")
    fuzzer.export(out, tmp_path / "all")
    failures = np.load(tmp_path / "all.npz")
    is_dark = failures["x"].max((1, 2)) < 179
    assert is_dark.any() and not is_dark.all() and np.array_equal(failures["predicted"] == -1, is_dark)
    lines = [json.loads(line) for line in (tmp_path / "all/index.jsonl").read_text().splitlines()]
    assert all(error in line.get("error", "") for line, dark in zip(lines, is_dark, strict=True) if dark)


def test_running_out_of_memory_shrinks_the_batch(toy, tmp_path):
    code = """
def greedy(images):
    if len(images) > 20:
        greedy.tries += 1
        assert greedy.tries < 30, "the batch never shrank"
        torch.empty(2**50)
    return images
greedy.tries = 0
"""
    add_code(toy, code)
    plain, cramped = (run(toy, tmp_path / str(p), strategy="random", preprocess=p) for p in (None, "model.py:greedy"))
    assert (cramped.executions, cramped.failures) == (3000, plain.failures)
    assert not any("error" in test for _, test, _ in contents(tmp_path / "model.py:greedy"))


SEQUENCES = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
import fuzzer

class Listener(nn.Module):
    '''Frames of 50 samples. It takes no lengths, so padding changes its answer.'''
    def __init__(self, bidirectional=False):
        super().__init__()
        self.rnn = nn.GRU(50, 8, batch_first=True, bidirectional=bidirectional)
    def forward(self, waves):
        return self.rnn(waves.unfold(1, 50, 50) * 9)[0].mean(1)[:, :3]

class Gathering(Listener):
    def forward(self, waves, lengths):
        return self.rnn(waves.unfold(1, 50, 50) * 9)[0][torch.arange(len(waves)), lengths // 50 - 1, :3]

class Sorted(Listener):
    def forward(self, waves, lengths):
        return self.rnn(pack_padded_sequence(waves.unfold(1, 50, 50) * 9, lengths // 50, True))[1][0, :, :3]

class Mixing(Listener):
    def forward(self, waves):
        return super().forward(waves / waves.std() / 9)

leaky = lambda: Gathering(bidirectional=True)

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(256, 8), nn.Linear(8, 3)
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    def forward(self, ids, attention_mask=None):
        mask = torch.ones_like(ids) if attention_mask is None else attention_mask
        states = self.blocks(self.embedding(ids), src_key_padding_mask=mask == 0)
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(256, 8), nn.LSTM(8, 3, batch_first=True)
    def forward(self, ids):
        return (self.rnn(self.embedding(ids))[0] * (ids > 0)[..., None]).sum(1)

class SortingAside(Summing):
    '''Sorts where torch cannot see it, and turns equally long inputs round.'''
    def forward(self, ids):
        lengths = (ids > 0).sum(1)
        order = torch.tensor(lengths.numpy().argsort()[::-1].copy())
        packed = pack_padded_sequence(self.embedding(ids[order]), lengths[order], True)
        return self.rnn(packed)[1][0][0][order.argsort()]

class FixedLength(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(900, 8), nn.Tanh(), nn.Linear(8, 3))

def bare(texts, side="right"):
    return pad_sequence([torch.tensor(list(text.encode())) for text in texts], True, padding_side=side)
def masked(texts, side="right"):
    return {"ids": bare(texts, side), "attention_mask": (bare(texts, side) > 0).long()}
left = lambda texts: masked(texts, "left")
declared = lambda texts: fuzzer.Padded(bare(texts), [len(text) for text in texts])
"""


@pytest.fixture
def sequences(tmp_path):
    (tmp_path / "model.py").write_text(SEQUENCES)
    (tmp_path / "audio").mkdir()
    for length in (900, 900, 1234, 2000, 1500, 1777):
        wave = np.random.default_rng(length).normal(0, 0.1, length)
        soundfile.write(tmp_path / f"audio/{length}.wav", wave, 8000)
    texts = [
        "a really beautiful story",
        "the acting was very wooden indeed",
        "just terrible",
        "what a wonderful little film",
    ]
    (tmp_path / "text.csv").write_text("\n".join(["text", *texts]))
    return tmp_path


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize(
    ("model", "preprocess", "batching"),
    [
        ("Listener", None, "equal"),
        ("Gathering", None, "padded"),
        ("leaky", None, "equal"),
        ("Sorted", None, "padded"),
        ("Mixing", None, "alone"),
        ("Encoder", "masked", "padded"),
        ("Encoder", "left", "padded"),
        ("Encoder", "bare", "equal"),
        ("Summing", "declared", "padded"),
        ("Summing", "bare", "equal"),
        ("SortingAside", "bare", "alone"),
    ],
)
def test_an_input_s_trace_and_output_do_not_depend_on_its_batch(sequences, out, model, preprocess, batching):
    file = sequences / "model.py"
    config = {"model": f"{file}:{model}", "kind": "audio", "seeds": sequences / "audio"}
    if preprocess:
        config |= {"kind": "text", "seeds": sequences / "text.csv", "preprocess": f"{file}:{preprocess}"}
    subject = load_subject(Project(*read_config(config, {})))
    assert subject.runner.batching == batching
    batch = Batch.of(subject.mutator.originals, subject.target.device)
    together = subject.runner.run(batch, [Reading()])
    for row in range(len(batch)):
        output, signals = subject.target.run(batch[[row]])
        trace = signals["h"]
        torch.testing.assert_close(together.outputs[row], output[0])
        torch.testing.assert_close(together.summaries[0][torch.tensor([row])].vectors(), trace.vectors())
    assert run(config, out, 300).unconfirmed == 0


def test_a_model_of_one_input_length_gets_no_other(sequences, out):
    config = {"model": f"{sequences}/model.py:FixedLength", "kind": "audio", "seeds": sequences / "audio/900.wav"}
    assert run(config, out, 500).error_faults == 0
    assert {value.shape for _, _, value in contents(out)} == {(900,)}


def test_one_very_short_seed_does_not_decide_the_layer(sequences, out):
    with (sequences / "text.csv").open("a") as file:
        file.write("\nok")
    file = sequences / "model.py"
    config = {
        "model": f"{file}:Encoder",
        "preprocess": f"{file}:masked",
        "kind": "text",
        "seeds": sequences / "text.csv",
    }
    assert fuzzer.check(config).layer == "blocks.layers.1"


def test_features_named_like_the_index_s_own_columns_are_exported_whole(tmp_path, out):
    (tmp_path / "model.py").write_text("from torch.nn import *\nload = lambda: Sequential(Linear(2, 4), Linear(4, 2))")
    (tmp_path / "rows.csv").write_text("seed,distance\n0.5,7.25\n1.5,2.5\n")
    run({"model": f"{tmp_path}/model.py:load", "kind": "tabular", "seeds": tmp_path / "rows.csv"}, out, 10)
    fuzzer.export(out, tmp_path / "queue", queue=True)
    first = json.loads((tmp_path / "queue/index.jsonl").read_text().splitlines()[0])
    assert [first[name] for name in ("x.seed", "x.distance", "seed", "distance")] == [0.5, 7.25, 0, 0]
