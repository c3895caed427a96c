"""Planted faults, whose smallest failure is known."""

import numpy as np
import pytest
import soundfile
import yaml

import fuzzer
from fuzzer.store.campaign import read_campaign
from tests.support import assert_consistent, contents, run

PLANTED = """
import torch
from torch import nn


class Planted(nn.Module):
    '''Class 1 wins as soon as `excess` is positive.'''

    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(1, 4), nn.Linear(4, 2)

    def forward(self, inputs):
        over = excess(inputs)[:, None]
        return 0 * self.head(self.hidden(over)) + torch.cat([-over, over], 1)

load = Planted
"""
TILT = """
def excess(images):
    ink = (images[:, 0] - images.amin((1, 2, 3))[:, None, None] - 0.3).clamp(min=0)
    grids = torch.meshgrid(torch.arange(41.0), torch.arange(41.0), indexing="ij")
    y, x = (grid - (ink * grid).sum((1, 2), True) / ink.sum((1, 2), True) for grid in grids)
    moment = lambda grid: (ink * grid).sum((1, 2))
    return torch.atan2(-2 * moment(x * y), moment(x * x - y * y)).rad2deg() / 2 - 10
"""


def planted(folder, kind, seeds, excess, **settings):
    (folder / "model.py").write_text(PLANTED + excess)
    config = {"model": "model.py:load", "kind": kind, "seeds": seeds, **settings}
    (folder / "campaign.yaml").write_text(yaml.safe_dump(config))
    return folder / "campaign.yaml"


def smallest(folder):
    with read_campaign(folder) as campaign:
        ranked = sorted((test for _, test in campaign.tests("failures")), key=lambda t: (t.is_chosen, t.distance))
    return list({(test.origin, test.outcome): test for test in reversed(ranked)}.values())


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_breaks_past_ten_degrees(tmp_path, out, seed):
    bars = np.zeros((3, 41, 41), np.uint8)
    for bar, inset in zip(bars, (4, 6, 8), strict=True):
        bar[19:22, inset:-inset] = 255
    np.save(tmp_path / "bars.npy", bars)
    status = run(planted(tmp_path, "image", "bars.npy", TILT), out, 400, shrink=0.1, seed=seed)
    assert status.faults == 3 and status.executions == 400
    assert [test.recipe for test in smallest(out)] == [{"rotate": pytest.approx(10, abs=0.6)}] * 3
    assert_consistent(out)


def test_a_model_that_breaks_past_three_decibels(tmp_path, out):
    soundfile.write(tmp_path / "tone.wav", 0.2 * np.sin(np.arange(4000) * 0.8), 8000)
    excess = "excess = lambda waves: 20 * (waves[:, 800:3000].std(1) / 0.1414).log10() - 3"
    run(planted(tmp_path, "audio", "tone.wav", excess), out, 200, shrink=0.1, strategy="deepstellar")
    assert [test.recipe for test in smallest(out)] == [{"volume": pytest.approx(3, abs=0.2)}]


def test_a_model_that_hangs_on_one_word(tmp_path, out):
    (tmp_path / "texts.txt").write_text(
        "some people thought that every single scene looked wonderful under those lights"
    )
    excess = "excess = lambda texts: torch.tensor([0.5 - ('wonderful' in text) for text in texts])"
    run(planted(tmp_path, "text", "texts.txt", excess, mutation={"rate": 0.5}), out, 200, shrink=0.1)
    ((edit,),) = smallest(out)[0].recipe.values()
    assert edit["from"] == "wonderful"


def test_a_model_that_breaks_on_one_feature(tmp_path, out):
    rows = np.random.default_rng(0).normal(size=(200, 8))
    rows[0] = 0
    np.save(tmp_path / "train.npy", rows)
    np.save(tmp_path / "rows.npy", rows[:1])
    config = planted(tmp_path, "tabular", "rows.npy", "excess = lambda rows: rows[:, 5] - 0.03", train="train.npy")
    run(config, out, 100, shrink=0.1)
    assert smallest(out)[0].recipe == {"shift": {"x5": pytest.approx(0.03, rel=0.05)}}


@pytest.mark.parametrize("strategy", ["auto", "bim"])
def test_shrinking_adds_no_fault_and_no_execution_and_repeats(toy, tmp_path, strategy):
    plain, shrunk, _ = (run(toy, tmp_path / n, 3000, strategy=strategy, shrink=0.1 * (n != "a")) for n in "abc")
    assert contents(tmp_path / "b") == contents(tmp_path / "c")
    assert (shrunk.faults, shrunk.executions, shrunk.coverage) == (plain.faults, 3000, plain.coverage)
    before, after = ([test.distance for test in smallest(tmp_path / name)] for name in "ab")
    assert np.mean(after) < 0.95 * np.mean(before) and shrunk.shrunk > shrunk.faults / 3
    assert fuzzer.replay(tmp_path / "b").failing == shrunk.stored
    assert_consistent(tmp_path / "b")


def test_shrinking_later(toy, out):
    before = run(toy, out, 2000)
    after = fuzzer.shrink(out, executions=20_000)
    assert (
        after.shrunk and after.change < before.change and (after.seconds, after.state) == (before.seconds, "finished")
    )
    assert_consistent(out)
