"""A suite's coverage and its distillation, the chain, and similarity."""

import csv
import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fuzzer
from abstraction import CRITERIA, Trace, distil, incidence, paired_similarity, similarity_matrix
from tests.support import ROOT, cli, cli_json, run
from tests.test_shrinking import planted

ROWS = st.lists(st.lists(st.integers(-1, 11), min_size=4, max_size=4), min_size=1, max_size=12)
CELL = st.tuples(st.sampled_from([-(2**40), 0, 1, 2**40]), st.integers(0, 1))
PATHS = st.lists(st.lists(CELL, min_size=1, max_size=5), min_size=1, max_size=4)


@given(ROWS)
def test_a_distilled_suite_covers_as_much_and_has_nothing_to_spare(rows):
    def covered(some):
        return {feature for row in some for feature in rows[row]} - {-1}

    kept = distil(incidence(torch.tensor(rows), 12))
    assert covered(kept) == covered(range(len(rows)))
    assert all(covered(set(kept) - {row}) < covered(kept) for row in kept)


@given(PATHS, PATHS, st.sampled_from(["stsim", "ttsim"]))
def test_batched_similarity_is_the_jaccard_index(first, second, measure):
    def jaccard(*paths):
        one, other = (set(path if measure == "stsim" else pairwise(path)) for path in paths)
        return len(one & other) / len(one | other) if one | other else 1

    one, other = (Trace.concatenate([Trace(torch.tensor([path])) for path in paths]) for paths in (first, second))
    expected = torch.tensor([[jaccard(a, b) for b in second] for a in first], dtype=torch.float32)
    torch.testing.assert_close(similarity_matrix(one, other, measure), expected)
    both = torch.arange(min(len(first), len(second)))
    torch.testing.assert_close(paired_similarity(one[both], other[both], measure).float(), expected.diagonal())


def test_a_queue_has_the_coverage_that_its_campaign_reports_and_training_has_all(toy, out):
    status = run(toy, out, 1500, criteria={"kmnc": None, "tc+": None})
    result = cli_json("coverage", toy, out, "--against", toy.with_name("train.npz"))
    assert set(result["coverage"]) == set(CRITERIA) and result["inputs"] == status.queue
    assert result["coverage"] == pytest.approx(result["coverage"] | status.coverage, abs=2e-3)
    assert result["abstraction"] == {"states": status.abstraction.states, "transitions": status.abstraction.transitions}
    training = result["against"]
    assert [training["coverage"][name] for name in ("bscov", "btcov", "sbcov", "nbc")] == pytest.approx(
        [1, 1, 0, 0], abs=2e-3
    )
    assert training["only_other"]["btcov"] == pytest.approx(result["uncovered"]["btcov"], abs=5)


def test_the_listed_training_inputs_reach_what_is_uncovered(toy, tmp_path, digits):
    seeds = toy.with_name("seeds.npz")
    result = fuzzer.coverage(toy, seeds, criteria=[], by=["bscov"], uncovered=tmp_path / "missing.csv")
    rows = list(csv.DictReader((tmp_path / "missing.csv").read_text().splitlines()))
    assert len(rows) == result.uncovered["bscov"] and int(rows[0]["training_inputs"]) > int(rows[-1]["training_inputs"])
    examples = digits["x"][100:][[int(row["example_1"]) for row in rows]]
    np.save(tmp_path / "more.npy", np.concatenate([np.load(seeds)["x"], examples]))
    assert fuzzer.coverage(toy, tmp_path / "more.npy", criteria=[]).coverage["bscov"] == 1


@pytest.mark.parametrize("name", ["small.npz", "small/index.csv"])
def test_distilling_a_queue(toy, out, tmp_path, name):
    run(toy, out, 1500)
    result = fuzzer.coverage(toy, out, criteria=[], by=["bscov"], distil=tmp_path / name.partition("/")[0])
    small = result.distilled
    assert small.inputs < result.inputs / 3 and small.coverage["bscov"] == result.coverage["bscov"]
    assert small.coverage["btcov"] < result.coverage["btcov"]
    assert fuzzer.coverage(toy, tmp_path / name, criteria=[]).coverage == small.coverage
    assert fuzzer.check(toy, set={"seeds": tmp_path / name}).seeds == small.inputs


def test_a_wide_boundary_on_a_fine_grid_and_an_impossible_one(toy):
    seeds, wide = toy.with_name("seeds.npz"), {"criteria.sbcov.n": 6}
    assert fuzzer.coverage(toy, seeds, criteria=[], set=wide | {"grid.partitions": 100}).uncovered["sbcov"] > 100_000
    with pytest.raises(fuzzer.UserError, match="too many boundary cells"):
        fuzzer.coverage(toy, seeds, set=wide | {"grid.components": 12})


def test_the_chain_as_json_and_as_a_picture(toy, tmp_path):
    size = fuzzer.chain(toy, tmp_path / "chain.json")
    chain = json.loads((tmp_path / "chain.json").read_text())
    leaving = np.bincount(*zip(*((move["from"], move["probability"]) for move in chain["transitions"]), strict=True))
    assert set(leaving.round(9)) == {0, 1} and sum(state["starts"] for state in chain["states"]) == 1697
    assert (len(chain["states"]), len(chain["transitions"])) == (size.states, size.transitions)
    fuzzer.chain(toy, tmp_path / "chain.png", set={"grid.components": 1})
    assert np.asarray(Image.open(tmp_path / "chain.png").convert("L")).std() > 10


def test_similarity_of_files_and_of_sets(toy, tmp_path, digits):
    for row in (0, 1):
        Image.fromarray(digits["x"][digits["seeds"][row]]).save(tmp_path / f"{row}.png")
    pair = cli_json("similarity", toy, "0.png", "1.png", "--picture", "paths.png", cwd=tmp_path)
    seeds = toy.with_name("seeds.npz")
    fuzzer.similarity(toy, seeds, seeds, out=tmp_path / "all.npz")
    matrix = np.load(tmp_path / "all.npz")["stsim"]
    assert matrix[0, 1] == pytest.approx(pair["stsim"]) and pair["stsim"] < 1 and (tmp_path / "paths.png").exists()
    assert fuzzer.similarity(toy, seeds, seeds, paired=True).ttsim == 1
    assert cli("similarity", toy, seeds, tmp_path / "0.png", "--paired").returncode == 2


def test_distilled_text_stays_as_it_was(shared, tmp_path):
    config, texts = ROOT / "examples/sentiment.yaml", ["- a fine film", "=so dull", "@all see it", "+1 from me"]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    result = fuzzer.coverage(config, tmp_path / "texts.txt", criteria=[], distil=tmp_path / "small")
    assert fuzzer.coverage(config, tmp_path / "small", criteria=[]).coverage == result.distilled.coverage
    assert "'=so dull" in (tmp_path / "small/index.csv").read_text()


def test_a_table_with_its_columns_in_another_order_is_refused(tmp_path):
    rows = "\n".join(f"{a},{b}" for a, b in np.random.default_rng(0).normal(size=(30, 2)))
    for name, header in (("seeds", "age,income"), ("other", "income,age")):
        (tmp_path / f"{name}.csv").write_text(f"{header}\n{rows}")
    config = planted(tmp_path, "tabular", "seeds.csv", "excess = lambda rows: rows[:, 0]")
    with pytest.raises(fuzzer.UserError, match="Make them the same"):
        fuzzer.coverage(config, tmp_path / "other.csv", criteria=[])
