"""Repair, on a real GRU."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fuzzer
from fuzzer.repairing.course import Course
from fuzzer.repairing.examples import digest
from tests.support import ROOT, add_code, cli_json, run


@pytest.fixture
def seen(monkeypatch):
    """The inputs that a repair trains on, and makes its mutants of."""
    digests, start = set(), Course.__init__

    def watching(self, clean, *rest):
        digests.update(digest(example.input) for example in clean)
        start(self, clean, *rest)

    monkeypatch.setattr(Course, "__init__", watching)
    return digests


def test_it_removes_faults_beats_the_control_and_leaves_the_weights_alone(toy, out, tmp_path, digits):
    run(toy, out, 6000)
    weights, repaired = toy.with_name("weights.pt").read_bytes(), tmp_path / "repaired.safetensors"
    result = cli_json("repair", out, "--out", repaired, "--steps", 700, "--control")
    before, after, control = (result[name] for name in ("before", "after", "control"))
    assert after["faults"] < control["faults"] < before["faults"] and after["faults"] < 0.75 * before["faults"]
    assert (
        toy.with_name("weights.pt").read_bytes() == weights
        and load_file(repaired).keys() == digits["model"].state_dict().keys()
    )
    assert fuzzer.replay(out, model=repaired).failing == after["stored_failing"] < before["stored_failing"] / 2
    with pytest.raises(fuzzer.UserError, match="Nothing is overwritten"):
        fuzzer.repair(out, repaired)


def test_seeds_that_are_also_in_the_training_data_are_not_trained_on(toy, out, tmp_path, digits, seen):
    np.savez(toy.with_name("train.npz"), x=digits["x"], y=digits["y"])
    run(toy, out, 100)
    result = fuzzer.repair(out, tmp_path / "new.safetensors", once=True)
    assert len(seen) == 1797 - 30 and not seen & {digest(image) for image in digits["x"][digits["seeds"]]}
    assert result.rounds == 1 and result.steps == -(-5 * (len(seen) + result.mutants) // 128)


@pytest.mark.parametrize("train", [None, "seeds.npz"])
def test_without_separate_training_data_it_splits_by_original(toy, out, tmp_path, digits, seen, train):
    twice = np.tile(digits["seeds"], 2)
    np.savez(toy.with_name("seeds.npz"), x=digits["x"][twice], y=digits["y"][twice])
    run(toy, out, 100, train=train)
    result = fuzzer.repair(out, tmp_path / "new.safetensors", steps=8)
    assert len(seen) == 15 and result.before.seeds == 30 and result.accuracy_on == "30 held-out seeds"


def test_the_user_s_own_loss_and_step_and_a_model_that_is_one_shared_object(toy, out, tmp_path, digits):
    add_code(toy, "shared = load()\nnothing = lambda output, labels: 0 * output.sum()")
    run(toy, out, 100, model="model.py:shared")
    fuzzer.repair(out, tmp_path / "same.safetensors", steps=4, loss=f"{toy.parent}/model.py:nothing")
    torch.testing.assert_close(load_file(tmp_path / "same.safetensors"), dict(digits["model"].state_dict()))

    def step(model, call, labels):
        assert model.training and len(model(*call.args, **call.kwargs)) == len(labels)
        model.head.bias.data[0] += 0.25

    result = fuzzer.repair(out, tmp_path / "moved.safetensors", steps=4, step=step)
    assert load_file(tmp_path / "moved.safetensors")["head.bias"][0].item() == pytest.approx(
        digits["model"].head.bias[0].item() + 1
    )
    assert result.before.stored_failing == result.before.stored_tested


@pytest.mark.parametrize("name", ["spoken_digits", "molecules", "tumours"])
def test_other_kinds(shared, out, tmp_path, name):
    run(ROOT / f"examples/{name}.yaml", out, 50)
    result = fuzzer.repair(out, tmp_path / "new.safetensors", steps=4, executions=100, rate=1e-4)
    assert result.mutants and result.after.accuracy > 0.9 * result.before.accuracy > 0.4
