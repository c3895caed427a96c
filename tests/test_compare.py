import pytest
from PIL import Image

import fuzzer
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
    assert done.returncode == 0 and [line.split()[0] for line in done.stdout.splitlines()[-2:]] == [
        "random",
        "deepstellar",
    ]


def test_a_misspelt_strategy_is_refused_before_any_run(toy, out):
    with pytest.raises(fuzzer.UserError, match="Did you mean 'random'"):
        fuzzer.compare(toy, ["auto", "randon"], out=out)
    assert not out.exists()
