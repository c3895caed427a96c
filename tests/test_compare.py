import numpy as np
import pytest
from PIL import Image

import fuzzer
from fuzzer.store.campaign import read_campaign
from tests.support import cli, run


def test_each_strategy_gets_the_same_budget_and_seeds(toy, out, tmp_path):
    comparison = fuzzer.compare(toy, ["auto", "random"], executions=1500, repeats=2, out=out, set={"seed": 4})
    alone = [run(toy, tmp_path / str(seed), 1500, strategy="random", seed=seed).failures for seed in (4, 5)]
    failures = comparison.strategies["random"].figures["failures"]
    assert failures.runs == alone and failures.mean == sum(alone) / 2
    assert failures.deviation == pytest.approx(abs(alone[0] - alone[1]) / 2**0.5)
    assert [each.figures["executions"].runs for each in comparison.strategies.values()] == [[1500] * 2] * 2
    assert comparison.strategies["auto"].curves[1][-1].faults == fuzzer.status(out / "auto-5").faults
    assert len(Image.open(comparison.picture).getcolors(2**24)) > 100


def test_the_command_prints_a_table(toy):
    done = cli("compare", toy, "--strategies", "random, deepstellar", "--time", "0.2s", "--repeats", 1)
    header, faults, *_ = done.stdout.splitlines()
    assert header.split() == ["random", "deepstellar"] and faults.startswith("faults") and len(faults.split()) == 3


def test_variants_and_every_strategy_s_guide_are_recorded_for_all(toy, out):
    variants = {"gentle": {"strategy": "random", "mutation.operators": ["brightness", "contrast"]}}
    comparison = fuzzer.compare(
        toy, ["gentle", "deeptest"], executions=900, repeats=1, out=out, set={"variants": variants}
    )
    assert comparison.criteria == ["btcov", "unrolled_nc"] and "unrolled_nc" in comparison.strategies["gentle"].figures
    with read_campaign(out / "gentle-0") as campaign:
        assert {name for _, test in campaign.tests("queue") for name in test.recipe} == {"brightness", "contrast"}
    best = {}
    with read_campaign(out / "deeptest-0") as campaign:
        for number, test in sorted(
            campaign.tests("failures"), key=lambda entry: (entry[1].is_chosen, entry[1].distance)
        ):
            original, mutant = (campaign.input(n).numpy().astype(float) for n in (test.origin, number))
            best.setdefault((test.origin, test.outcome), np.linalg.norm(mutant - original) / np.linalg.norm(original))
    assert comparison.strategies["deeptest"].curves[0][-1].change == pytest.approx(np.median(list(best.values())), 0.02)


def test_a_misspelt_strategy_is_refused_before_any_run(toy, out):
    with pytest.raises(fuzzer.UserError, match="Did you mean 'random'"):
        fuzzer.compare(toy, ["auto", "randon"], out=out)
    assert not out.exists()
