"""Scouting in bfloat16 leaves no mark on what is stored or counted."""

import numpy as np
import pytest
import torch

import fuzzer
from abstraction import Abstraction, Tracer, btcov
from fuzzer.engine.scout import Scout
from fuzzer.engine.worker import Worker
from fuzzer.store.campaign import read_campaign
from tests.support import add_code, assert_consistent, run


@pytest.fixture
def rough_batches(monkeypatch):
    """Scouts whenever it is trusted, on any CPU and however slow that is."""
    sizes, run_roughly = [], Worker._run_roughly
    monkeypatch.setattr("fuzzer.engine.scout.has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(Scout, "clock", lambda *_: None)
    monkeypatch.setattr(Worker, "_run_roughly", lambda *args: sizes.append(len(args[1])) or run_roughly(*args))
    return sizes


def scouted(toy, out, **settings):
    return fuzzer.run(toy, out, executions=6000, time="1h", workers=0, strategy="random", set={"shrink": 0} | settings)


@pytest.mark.parametrize("batch_size", [None, 8])
def test_the_results_are_full_precision_s(toy, digits, tmp_path, rough_batches, batch_size):
    exact = run(toy, tmp_path / "exact", 6000, strategy="random", batch_size=batch_size)
    assert not rough_batches
    rough = scouted(toy, tmp_path / "rough", batch_size=batch_size)
    assert sum(rough_batches) > 4000
    assert (rough.executions, rough.unconfirmed) == (6000, 0)
    assert (rough.failures, rough.faults) == pytest.approx((exact.failures, exact.faults), rel=0.01)
    assert_consistent(tmp_path / "rough")

    images = (
        torch.tensor(np.load(fuzzer.export(tmp_path / "rough", tmp_path / "q.npz", queue=True).path)["x"])[:, None]
        / 255
    )
    output, trace = Tracer.of(digits["model"], images)(images)
    with read_campaign(tmp_path / "rough") as campaign:
        abstraction = Abstraction.from_bytes(campaign.profile())
        np.testing.assert_allclose([test.output.numpy() for _, test in campaign.tests("queue")], output, atol=1e-4)
    assert btcov(abstraction).coverage(trace) == pytest.approx(rough.coverage["btcov"], abs=0.001)


@pytest.mark.parametrize(
    "settings", [{"scouting": False}, {"postprocess": "model.py:as_array"}, {"model": "model.py:touchy"}]
)
def test_no_scouting_when_it_is_off_or_the_model_does_not_bear_it(toy, out, rough_batches, settings):
    code = """
as_array = lambda scores: scores.numpy()
def touchy():
    model = load()
    model.head.bias.data += 3000
    return model
"""
    add_code(toy, code)
    assert scouted(toy, out, **settings).error_faults == 0 and not rough_batches
