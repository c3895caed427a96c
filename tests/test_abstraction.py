from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from abstraction import (
    Abstraction,
    AbstractionError,
    Grid,
    MarkovChain,
    Trace,
    bscov,
    btcov,
    sbcov,
    stsim,
    ttsim,
    wscov,
    wtcov,
)
from abstraction.deepstellar import boundary
from abstraction.grid import CellKeys, KeyIndex
from abstraction.pca import StreamingPCA
from tests.support import ROOT

# The paper's example chain, with its four states placed on a plane.
CELLS = torch.tensor([[0, 0], [1, 0], [1, 1], [2, 0]])
PATHS = [[0, 1, 1, 2], [0, 1, 3, 3], [1, 0]]


@pytest.fixture(scope="module")
def example():
    chain = MarkovChain.fit(lambda: (Trace(CELLS[path][None]) for path in PATHS), 2, 3)
    return Abstraction(torch.eye(2), Grid(torch.zeros(2), torch.full((2,), 3.0), 3), chain)


def test_example_a_indices():
    grid = Grid(torch.tensor([0.0]), torch.tensor([10.0]), 5)
    assert grid.cells(torch.tensor([[-0.5], [4], [10], [10.5]])).flatten().tolist() == [-1, 2, 4, 5]


def test_example_a_chain(example):
    chain = example.chain
    assert chain.cells.tolist() == CELLS.tolist()
    assert chain.starts.tolist() == [2, 1, 0, 0]
    probabilities = dict(zip(map(tuple, chain.transitions.tolist()), chain.probabilities.tolist(), strict=True))
    assert probabilities == {(0, 1): 1, (3, 3): 1} | {(1, b): 0.25 for b in range(4)}


def test_example_a_similarity():
    first, second = CELLS[PATHS[0]], CELLS[PATHS[1]]
    assert (stsim(first, second), ttsim(first, second)) == (1 / 2, 1 / 5)
    assert ttsim(first[:1], second[:1]) == 1


@pytest.mark.parametrize(
    ("criterion", "options", "value"),
    [
        (bscov, {}, 3 / 4),
        (btcov, {}, 1 / 3),
        (wscov, {}, 9 / 10),
        (wscov, {"inverted": True}, 7 / 10),
        (wtcov, {}, 5 / 12),
        (wtcov, {"inverted": True}, 1 / 4),
        (wtcov, {"weights": "share"}, 3 / 7),
        (wtcov, {"weights": "share", "inverted": True}, 11 / 35),
        (sbcov, {"n": 1}, 1 / 8),
        (sbcov, {"n": 2}, 2 / 20),
        (wscov, {"weights": lambda chain: torch.full((4,), 0.3)}, 3 / 4),
        (wtcov, {"weights": lambda chain: torch.full((6,), 7.0)}, 1 / 3),
    ],
)
def test_example_b(example, criterion, options, value):
    test = Trace(torch.tensor([[[x + 0.5, 0.5] for x in range(5)]]))
    assert criterion(example, **options).coverage(test) == pytest.approx(value)


@pytest.mark.parametrize("weights", [torch.ones(3), -torch.ones(4), torch.full((4,), torch.nan)])
def test_bad_custom_weights_are_refused(example, weights):
    with pytest.raises(AbstractionError, match="4 finite, non-negative"):
        wscov(example, lambda chain: weights)


def random_traces(seed, batches, spread=1.0):
    """Ragged batches whose padding would wreck any statistic that read it."""
    generator = torch.Generator().manual_seed(seed)
    traces = []
    for _ in range(batches):
        steps = int(torch.randint(2, 9, (), generator=generator))
        states = 50 + spread * torch.randn(12, steps, 6, generator=generator) * torch.arange(1.0, 7) ** 2
        trace = Trace(states, torch.randint(1, steps + 1, (12,), generator=generator))
        states[~trace.mask] = 1e6
        traces.append(trace)
    return traces


@given(st.integers(0, 1000))
def test_pca_agrees_with_scikit_learn(seed):
    traces, pca = random_traces(seed, 6), StreamingPCA()
    for trace in traces:
        pca.add(trace.vectors())
    reference = PCA(3, svd_solver="full").fit(torch.cat([trace.vectors() for trace in traces]).double())
    np.testing.assert_allclose(pca.components(3), reference.components_, atol=1e-4)


def naive_paths(abstraction, traces):
    lower, upper, m = abstraction.grid.lower.numpy(), abstraction.grid.upper.numpy(), abstraction.grid.partitions
    for trace in traces:
        for points, length in zip(abstraction.project(trace).states.numpy(), trace.lengths, strict=True):
            cells = np.floor((points - lower) * m / (upper - lower))
            yield [tuple(cell) for cell in np.where(points == upper, m - 1, cells)[:length].astype(int).tolist()]


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 6), st.integers(1, 2))
def test_batched_counts_agree_with_sets(seed, k, m, n):
    train, suite = random_traces(seed, 4), random_traces(seed + 1, 2, spread=2)
    abstraction = Abstraction.from_bytes(Abstraction.fit(lambda: train, k, m).to_bytes())
    trained, tested = (list(naive_paths(abstraction, traces)) for traces in (train, suite))
    visits, seen = (Counter(cell for path in paths for cell in path) for paths in (trained, tested))
    moves, taken = (Counter(pair for path in paths for pair in pairwise(path)) for paths in (trained, tested))
    rim = {
        cell
        for cell in product(range(-n, m + n), repeat=k)
        if 1 <= np.abs(np.array(list(visits)) - cell).sum(1).min() <= n
    }
    leaving = {a: sum(count for (source, _), count in moves.items() if source == a) for a, _ in moves}

    chain = abstraction.chain
    assert dict(zip(map(tuple, chain.cells.tolist()), chain.visits.tolist(), strict=True)) == visits
    assert sorted(chain.counts.tolist()) == sorted(moves.values())
    assert set(map(tuple, boundary(chain, n).tolist())) == rim
    expected = {
        bscov(abstraction): len(seen.keys() & visits) / len(visits),
        wscov(abstraction): sum(visits[cell] for cell in seen) / visits.total(),
        sbcov(abstraction, n): len(seen.keys() & rim) / len(rim),
        btcov(abstraction): len(taken.keys() & moves) / len(moves),
        wtcov(abstraction): sum(moves[pair] / leaving[pair[0]] for pair in taken.keys() & moves) / len(leaving),
    }
    for criterion, value in expected.items():
        assert criterion.coverage(*suite) == pytest.approx(value)


@given(st.lists(st.tuples(*[st.integers(-(10**6), 10**6) | st.integers(-5, 9)] * 3), min_size=1, unique=True))
def test_cells_outside_the_grid_never_take_a_near_cell_s_key(cells):
    keys = CellKeys(3, 4, reach=2)
    for cell, key in zip(cells, keys.encode(torch.tensor(cells)), strict=True):
        decoded = tuple(keys.decode(key).tolist())
        is_near = all(-2 <= index < 6 for index in cell)
        assert decoded == cell if is_near else any(index in (-3, 6) for index in decoded)


@given(st.sets(st.integers(0, 99)), st.sampled_from([100, 2**40]))
def test_table_and_bisection_find_the_same(keys, key_range):
    ordered = sorted(keys)
    found = KeyIndex(torch.tensor(ordered, dtype=torch.int64), key_range).find(torch.arange(100))
    assert found.tolist() == [ordered.index(key) if key in keys else -1 for key in range(100)]


def test_states_that_are_not_finite_cover_nothing(example):
    trace = Trace(torch.tensor([[[torch.nan, 0.5], [torch.inf, 0.5], [-torch.inf, 0.5]]]))
    assert [criterion(example).coverage(trace) for criterion in (bscov, btcov, sbcov)] == [0, 0, 0]


def test_a_constant_state_is_one_cell():
    abstraction = Abstraction.fit(lambda: [Trace(torch.ones(4, 5, 2))])
    assert (len(abstraction.chain.cells), len(abstraction.chain.transitions)) == (1, 1)


def test_an_impossible_grid_is_refused_before_any_input_is_read():
    with pytest.raises(AbstractionError, match="too many cells"):
        Abstraction.fit(lambda: pytest.fail("profiled"), 30, 100)


@pytest.mark.parametrize("room", [0, 3000])
def test_the_result_does_not_depend_on_how_many_traces_fit_in_memory(monkeypatch, room):
    traces = random_traces(0, 6)
    whole = Abstraction.fit(lambda: traces).to_bytes()
    monkeypatch.setattr("abstraction.profile._MOST_BYTES_KEPT", room)
    assert Abstraction.fit(lambda: traces).to_bytes() == whole


def test_the_manual_s_example_of_the_libraries_alone(digits, capsys):
    code = (ROOT / "docs/analysis.md").read_text().split("```python")[-1].split("```")[0]
    images = digits["x"][:, None]
    exec(code, {"model": digits["model"], "train_images": torch.tensor(images) / 255, "seed_images": images[:50]})
    assert 0 < float(capsys.readouterr().out.split()[0]) < 1
