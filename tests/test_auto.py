"""The default search."""

from contextlib import closing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import fuzzer
from fuzzer.engine.head import Head
from fuzzer.engine.worker import Worker
from fuzzer.oracles import ClassOracle, NumberOracle
from fuzzer.search import Arena
from fuzzer.search.pursuits import Pursuits
from fuzzer.search.repeats import Repeats
from fuzzer.setup.resuming import reload_target
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import Budget, Lead
from mutators import Recipes
from mutators.image import ImageMutator
from mutators.recipes import weighted_choice
from tests.support import ROOT, run

CPU = torch.device("cpu")


def test_it_finds_far_more_than_random_on_the_published_model(mnist, tmp_path):
    auto, random = (run(mnist, tmp_path / name, 40_000, strategy=name) for name in ("auto", "random"))
    assert auto.faults > 2 * random.faults
    assert auto.natural_faults > random.natural_faults and auto.coverage["btcov"] > random.coverage["btcov"]


def test_resuming_again_and_again_keeps_the_climb(mnist, tmp_path):
    whole = run(mnist, tmp_path / "whole", 40_000)
    run(mnist, tmp_path / "pieces", 4000)
    for _ in range(9):
        pieces = fuzzer.resume(tmp_path / "pieces", executions=4000)
    assert pieces.faults > 0.8 * whole.faults


def test_workers_divide_the_originals_and_still_find_as_much(mnist, tmp_path, out):
    alone = run(mnist, tmp_path / "alone", 40_000)
    run(mnist, out, 1)
    with closing(Head(out)) as head:
        head.begin(Budget(executions=40_000), None)
        target = reload_target(out, {})
        workers = [Worker(head.briefing(), target, must_repeat=True) for _ in range(4)]
        for number, worker in enumerate(workers):
            head.join(replace(worker.status(), number=number))
        while jobs := [job for job in map(head.assign, range(4)) if job]:
            for result in [workers[job.worker].run(job) for job in jobs]:
                assert {lead.origin % 4 for lead in result.leads} <= {result.worker}
                head.merge(result)
    assert fuzzer.status(out).faults > 0.85 * alone.faults
    with read_campaign(out) as campaign:
        assert len(campaign.leads()) > 100


def test_with_a_thousand_classes_a_found_fault_gives_way_to_the_next_nearest():
    outputs = -torch.arange(1000.0)[None]
    mutator = ImageMutator.create(torch.zeros(1, 1, 9, 9, dtype=torch.uint8).numpy())
    lead = Lead(0, 13, False, 0.5, torch.full((mutator.width,), 0.01).numpy().tobytes())
    arena = Arena(mutator, torch.Generator(), ClassOracle([0], outputs, None, CPU), outputs, [lead], solved=[])
    pursuits = Pursuits(arena, is_natural=False)
    assert len(pursuits.best) == 12 and not pursuits.best.parameters.any()
    arena.solved.append((0, 5, True))
    assert pursuits.promise()[4] > pursuits.promise()[5] and pursuits.best.parameters[4].all()
    arena.solved.extend((0, outcome, True) for outcome in range(1000))
    assert not pursuits.promise().any()


@pytest.mark.parametrize("kind", [ClassOracle, NumberOracle])
@given(st.integers(0, 1000))
def test_a_failure_has_no_margin_left_toward_its_own_outcome_and_some_toward_the_others(kind, seed):
    generator, origins = torch.Generator().manual_seed(seed), torch.arange(20) % 2
    originals, outputs = torch.randn(2, 4, generator=generator), torch.randn(20, 4, generator=generator)
    oracle = kind([None, None], originals, 1.5, CPU)
    aims, verdict = oracle.aims(originals, torch.arange(2), 100)[origins], oracle.verdict(outputs, origins)
    reached = verdict.failed[:, None] & (aims == verdict.outcome[:, None])
    assert torch.equal(oracle.margins(outputs, origins, aims) <= 0, reached)


@given(st.lists(st.sampled_from([0.0, 0.1, 1.0, 30.0]), min_size=1).filter(any), st.integers(0, 200))
def test_weighted_choice_gives_each_its_share(weights, count):
    weights = torch.tensor(weights)
    counts = weighted_choice(weights, count, torch.Generator().manual_seed(count)).bincount(minlength=len(weights))
    assert ((counts - count * weights / weights.sum()).abs() < 1.001).all() and not counts[weights == 0].any()


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=9), max_size=4))
def test_a_repeat_is_a_recipe_that_was_drawn_before(batches):
    repeats, seen = Repeats(CPU), []
    for batch in batches:
        origins, values = torch.tensor(batch).T
        expected = [recipe in seen + batch[:place] for place, recipe in enumerate(batch)]
        assert repeats.among(Recipes(origins, values.float()[:, None] / 3)).tolist() == expected
        seen += batch


def test_pursuits_that_are_near_but_exhausted_give_way(shared, tmp_path):
    config = ROOT / "examples/sentiment.yaml"
    late = run(config, tmp_path / "auto", 60_000)
    early = next(point for point in fuzzer.history(tmp_path / "auto") if point.executions >= 20_000)
    assert late.faults > 1.12 * early.faults
