"""Whole campaigns in one process, on real models and a real store."""

import csv
import json
import runpy
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import fuzzer
from abstraction import Abstraction, Tracer
from abstraction.criteria import DEEPSTELLAR
from fuzzer.store.campaign import read_campaign
from tests.support import add_code, assert_consistent, contents, run


def predictions(model, images):
    """One image at a time, as a user's own script would."""
    with torch.no_grad():
        return [int(model(torch.tensor(image)[None, None] / 255).argmax()) for image in images]


def test_the_published_model_has_the_published_abstraction_and_its_failures_repeat(mnist, out, tmp_path):
    status = run(mnist, out, 20_000, strategy="deepstellar")
    assert status.abstraction.states == pytest.approx(586, abs=3)
    assert status.abstraction.transitions == pytest.approx(7505, abs=15)
    start = fuzzer.history(out)[0].coverage
    assert (start["bscov"], start["btcov"]) == pytest.approx((0.473, 0.123), abs=0.002)
    assert status.coverage["btcov"] > 0.45 and status.faults > 25
    assert_consistent(out)

    model = runpy.run_path(str(mnist.with_name("mnist.py")))["load"]()
    fuzzer.export(out, tmp_path / "failures.npz")
    failures = np.load(tmp_path / "failures.npz")
    assert len(failures["x"]) == status.stored
    assert predictions(model, failures["x"]) == failures["predicted"].tolist()
    assert (failures["predicted"] != failures["label"]).all()


@pytest.mark.parametrize("strategy", ["auto", "random", "deepstellar"])
@pytest.mark.parametrize("executions", [1, 2999])
def test_a_campaign_stops_exactly_at_its_budget(toy, out, strategy, executions):
    status = run(toy, out, executions, strategy=strategy)
    assert (status.executions, status.workers[0].executions, status.state) == (executions, executions, "finished")
    assert_consistent(out)


def test_executions_are_the_mutants_that_the_model_ran(toy, out):
    seen = []
    add_code(toy, "def count(images):\n    torch.sizes_seen.append(len(images))\n    return images")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "sizes_seen", seen, raising=False)
        settings = {"preprocess": "model.py:count", "keep": "all", "shrink": 0}
        status = fuzzer.run(
            toy, out, executions=2000, workers=0, set=settings, on_progress=lambda s: s.executions or seen.clear()
        )
    # Beyond the budget, the model runs only to confirm each failure alone.
    assert sum(seen) == 2000 + status.failures + status.unconfirmed


def test_a_time_budget_ends_the_campaign(toy, out):
    status = fuzzer.run(toy, out, time="0.5s", workers=0)
    assert status.seconds >= 0.5 and status.executions and status.state == "finished"


@pytest.mark.parametrize("strategy", ["auto", "random", "deepstellar"])
def test_one_seed_gives_identical_results(toy, tmp_path, strategy):
    for name, seed in (("first", 7), ("second", 7), ("other", 8)):
        run(toy, tmp_path / name, 6000, seed=seed, strategy=strategy)
    assert contents(tmp_path / "first") == contents(tmp_path / "second") != contents(tmp_path / "other")


@pytest.mark.parametrize("guide", [*DEEPSTELLAR, ["bscov", "SBCov"]])
def test_reported_coverage_is_that_of_the_exported_queue(toy, digits, out, tmp_path, guide):
    status = run(toy, out, guide=guide, criteria={"wtcov": {"inverted": True}})
    assert all(status.coverage[name] > fuzzer.history(out)[0].coverage[name] for name in status.guide)
    assert_consistent(out)
    fuzzer.export(out, tmp_path / "queue.npz", queue=True)
    queue = np.load(tmp_path / "queue.npz")
    images = torch.tensor(queue["x"])[:, None] / 255
    output, trace = Tracer.of(digits["model"], images)(images)
    assert output.argmax(1).tolist() == queue["label"].tolist()
    with read_campaign(out) as campaign:
        abstraction = Abstraction.from_bytes(campaign.profile())
    for name, criterion in DEEPSTELLAR.items():
        options = {"inverted": True} if name == "wtcov" else {}
        assert criterion(abstraction, **options).coverage(trace) == pytest.approx(status.coverage[name], abs=0.004)


def test_each_fault_keeps_its_smallest_failure(toy, tmp_path):
    smallest = {}
    for keep in (1, "all"):
        status = run(toy, tmp_path / str(keep), keep=keep, strategy="random")
        assert_consistent(tmp_path / str(keep))
        failures = [test for _, test, _ in contents(tmp_path / str(keep)) if "outcome" in test]
        # What could happen by itself comes before any chosen pixels, whose distance is below 10.
        ranks = [
            (test["distance"] + 10 * test.get("is_chosen", 0), test["origin"], test["outcome"]) for test in failures
        ]
        smallest[keep] = {tuple(fault): rank for rank, *fault in sorted(ranks, reverse=True)}
    assert status.stored > 0.9 * status.failures
    assert smallest[1].keys() == smallest["all"].keys()
    for fault, least in smallest["all"].items():
        assert smallest[1][fault] // 10 == least // 10 and 0.9 * (smallest[1][fault] % 10) <= least % 10 + 1e-6


def test_what_fails_only_in_a_batch_is_not_stored(toy, digits, out, tmp_path):
    add_code(toy, "def spoil(scores):\n    if len(scores) > 30:\n        scores[0] *= -1\n    return scores")
    status = run(toy, out, postprocess="model.py:spoil")
    assert status.unconfirmed > 0
    fuzzer.export(out, tmp_path / "failures.npz")
    failures = np.load(tmp_path / "failures.npz")
    assert (predictions(digits["model"], failures["x"]) != failures["label"]).all()


def test_mispredicted_seeds_are_counted_and_left_out(toy, out, tmp_path, caplog):
    seeds = dict(np.load(toy.with_name("seeds.npz")))
    seeds["y"][[0, 5]] = (seeds["y"][[0, 5]] + 1) % 10
    np.savez(toy.with_name("seeds.npz"), **seeds)
    status = run(toy, out)
    assert (status.seeds, status.seeds_left_out) == (28, 2) and "2 of the 30 seeds" in caplog.text
    fuzzer.export(out, tmp_path / "queue.npz", queue=True)
    queue = np.load(tmp_path / "queue.npz")
    assert queue["seed"][:28].tolist() == [row for row in range(30) if row not in (0, 5)]
    assert np.array_equal(queue["x"][:28], seeds["x"][queue["seed"][:28]])
    assert np.array_equal(queue["label"], seeds["y"][queue["seed"]])


def test_without_labels_or_training_data(toy, out, caplog):
    np.save(toy.with_name("bare.npy"), np.load(toy.with_name("seeds.npz"))["x"])
    status = run(toy, out, seeds="bare.npy", train=None)
    assert "random mutants" in caplog.text
    assert status.faults and fuzzer.history(out)[0].coverage["btcov"] < 0.5


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x[:, None],
        lambda x: x[..., None],
        lambda x: x.astype(np.float32) / 255,
        lambda x: x[:, None] / 255,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint16) * 257,
    ],
)
def test_any_layout_gives_the_same_campaign_and_comes_back_as_given(toy, tmp_path, convert):
    seeds = np.load(toy.with_name("seeds.npz"))
    np.savez(toy.with_name("other.npz"), x=convert(seeds["x"]), y=np.eye(10)[seeds["y"]])
    for name in ("seeds", "other"):
        run(toy, tmp_path / name, 500, seeds=f"{name}.npz")
        fuzzer.export(tmp_path / name, tmp_path / f"{name}.npz")
    expected, exported = convert(np.load(tmp_path / "seeds.npz")["x"]), np.load(tmp_path / "other.npz")["x"]
    assert len(exported) and exported.dtype == expected.dtype and np.array_equal(exported, expected)


def test_a_folder_export_holds_what_the_archive_does(toy, out, tmp_path):
    names = ["=1+1", *"bcdefghij"]
    run(toy, out, classes=names)
    for name in ("failures", "failures.npz"):
        fuzzer.export(out, tmp_path / name)
    archive = np.load(tmp_path / "failures.npz")
    lines = [json.loads(line) for line in (tmp_path / "failures/index.jsonl").read_text().splitlines()]
    rows = list(csv.DictReader((tmp_path / "failures/index.csv").read_text().splitlines()))
    assert np.array_equal([np.asarray(Image.open(tmp_path / "failures" / row["path"])) for row in rows], archive["x"])
    for column in ("seed", "label", "predicted"):
        assert [line[column] for line in lines] == [int(row[column]) for row in rows] == archive[column].tolist()
    assert all(line["recipe"] for line in lines) and any(line["coverage_delta"] for line in lines)
    assert (
        Counter(row["label_name"] for row in rows)["'=1+1"] == Counter(line["label_name"] for line in lines)["=1+1"] > 0
    )
    for name in ("failures", "failures.npz"):
        with pytest.raises(fuzzer.UserError, match="already exists"):
            fuzzer.export(out, tmp_path / name)


def test_exporting_no_failures_gives_empty_arrays(toy, out, tmp_path):
    run(toy, out, 50, mutation={"operators": ["gaussian_noise"]})
    assert fuzzer.export(out, tmp_path / "none.npz").exported == 0
    assert np.load(tmp_path / "none.npz")["x"].shape == (0, 8, 8)


def test_the_profile_is_cached_until_the_model_or_the_data_change(toy, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caplog.set_level("INFO", "tracefuzz")
    add_code(toy, "def dim(images):\n    return images * 0.9")

    def profiles(name, **settings):
        caplog.clear()
        run(toy, tmp_path / name, 10, **settings)
        return "Profiling" in caplog.text

    assert profiles("first") and not profiles("second", seed=3, strategy="random")
    assert profiles("code", preprocess="model.py:dim") and profiles("grid", grid={"partitions": 5})
    train = dict(np.load(toy.with_name("train.npz")))
    train["x"][-1, 0, 0] += 1
    np.savez(toy.with_name("train.npz"), **train)
    assert profiles("data")


def test_history_grows_with_the_campaign(toy, out):
    status = run(toy, out, 20_000)
    points = fuzzer.history(out)
    assert len(points) > 5 and points[0].executions == 0 and points[-1] == status.figures()
    for field in ("executions", "seconds", "faults", "queue"):
        assert [getattr(point, field) for point in points] == sorted(getattr(point, field) for point in points)


def test_reading_a_campaign_needs_no_model(toy, out, tmp_path):
    status = run(toy, out)
    shutil.rmtree(toy.parent)
    assert fuzzer.status(out) == status and fuzzer.export(out, tmp_path / "failures").exported == status.stored


def test_users_own_parts(toy, out):
    add_code(
        toy,
        """
from abstraction import Criterion, Trace
from fuzzer.oracles import ClassOracle
from fuzzer.search import Search

class Signs(Criterion):
    def __init__(self, abstraction, units):
        self.weights, self.units = torch.ones(2**units), units
    def summarise(self, trace):
        return Trace(trace.states[..., : self.units] > 0, trace.lengths)
    def features(self, summary):
        return (summary.states * 2 ** torch.arange(self.units)).sum(2).masked_fill(~summary.mask, -1)

class Unsure(ClassOracle):
    def judge(self, outputs, origins):
        verdict = super().judge(outputs, origins)
        return verdict._replace(failed=verdict.margin < 0.1, margin=verdict.margin - 0.1)

class Newest(Search):
    def step(self, queue, evaluate, size):
        evaluate(self.mutator.mutate(queue[torch.full((size,), len(queue) - 1)], self.generator))
""",
    )
    parts = {"guide": "model.py:Signs", "oracle": "model.py:Unsure", "strategy": "model.py:Newest"}
    status = run(toy, out, criteria={"model.py:Signs": {"units": 9}}, **parts)
    assert status.coverage["model.py:Signs"] > fuzzer.history(out)[0].coverage["model.py:Signs"]
    assert status.seeds_broken == 1
    assert_consistent(out)


@pytest.mark.cuda
def test_failures_found_on_a_gpu_repeat_on_a_cpu(toy, digits, out, tmp_path):
    status = run(toy, out, 200_000, device="cuda")
    assert status.workers[0].device == "cuda:0"
    assert_consistent(out)
    fuzzer.export(out, tmp_path / "failures.npz")
    failures = np.load(tmp_path / "failures.npz")
    assert (predictions(digits["model"], failures["x"]) != failures["label"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_deepstellar_tries_the_originals_before_their_descendants(toy, out, seed):
    status = run(toy, out, 600, strategy="deepstellar", seed=seed)
    mutants = contents(out)[status.seeds :]
    # It picks four in five of them on its first way through.
    assert len({test["origin"] for _, test, _ in mutants}) >= 0.6 * status.seeds
