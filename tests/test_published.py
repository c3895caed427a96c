"""The published strategies, as whole campaigns."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fuzzer
from fuzzer.model.target import Target
from fuzzer.search import STRATEGIES
from fuzzer.store.campaign import read_campaign
from mutators.dense import GradientMutator
from tests.support import ROOT, add_code, assert_consistent, contents, rendered, run

PEER = """
def peer():
    torch.manual_seed(1)
    model = load()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.03 * torch.randn_like(weight)
    return model
"""
CNN = """
def cnn():
    import numpy as np
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 24, 3), nn.ReLU(inplace=True), nn.Flatten()]
    model = nn.Sequential(*features, nn.Linear(864, 48), nn.ReLU(), nn.Linear(48, 10))
    data, optimiser = np.load(Path(__file__).with_name("train.npz")), torch.optim.Adam(model.parameters())
    x, y = torch.tensor(data["x"])[:, None] / 255, torch.tensor(data["y"])
    for rows in torch.randint(len(x), (150, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model
"""


def settings_for(toy, strategy):
    add_code(toy, PEER)
    wider = {"mutation": {"radius": 0.2}} if strategy in ("test4deep", "dlfuzz") else {}
    wider |= {"mutation": {"radius": 0.02}} if strategy == "testrnn" else {}
    return {"strategy": strategy, "peers": ["model.py:peer"] * (strategy == "deepxplore"), **wider}


def exported(out, digits, queue=False):
    found = np.load(fuzzer.export(out, out / f"{queue}.npz", queue=queue).path)
    return found, found["x"].astype(float), digits["x"][digits["seeds"]][found["seed"]].astype(float)


@pytest.mark.parametrize("strategy", sorted(set(STRATEGIES) - {"auto", "random", "deepstellar"}))
def test_each_meets_its_budget_exactly_repeats_resumes_and_stores_real_failures(toy, tmp_path, digits, strategy):
    settings, out = settings_for(toy, strategy), tmp_path / "first"
    status = run(toy, out, 4001, **settings)
    run(toy, tmp_path / "second", 4001, **settings)
    assert status.executions == 4001 and status.faults and contents(out) == contents(tmp_path / "second")
    assert fuzzer.resume(out, executions=2).executions == 4003
    assert_consistent(out)
    found, x, _ = exported(out, digits)
    answers = digits["model"](torch.tensor(x / 255).float()[:, None]).argmax(1).numpy()
    if strategy == "deepxplore":
        assert (answers == found["predicted"][:, 0]).all() and (answers != found["predicted"][:, 1]).all()
    else:
        assert (answers == found["predicted"]).all() and (answers != found["label"]).all()


@pytest.mark.cuda
@pytest.mark.parametrize("strategy", sorted(STRATEGIES))
def test_each_on_a_gpu(toy, out, strategy):
    assert run(toy, out, 20_000, device="cuda", **settings_for(toy, strategy)).faults
    assert_consistent(out)


def test_a_backward_pass_counts_as_two_more_executions(toy, out, monkeypatch):
    counts, differentiate, traced = {"forward": 0, "backward": 0}, Target.differentiate, Target._traced

    def counting_backward(self, batch, *args):
        result = differentiate(self, batch, *args)
        counts["backward"] += len(batch) * result[2].shape[1]
        return result

    def counting_forward(self, batch, *args):
        counts["forward"] += len(batch)
        return traced(self, batch, *args)

    run(toy, out, 1, strategy="deepfool")
    monkeypatch.setattr(Target, "differentiate", counting_backward)
    monkeypatch.setattr(Target, "_traced", counting_forward)
    fuzzer.resume(out, executions=3000)
    assert counts["backward"] > counts["forward"] and counts["forward"] + 2 * counts["backward"] == 3000


@given(st.integers(0, 99), st.sampled_from(["relative_l2", "linf"]), st.floats(0.001, 0.3), st.booleans())
def test_the_bound_holds_after_quantisation(seed, norm, radius, is_audio):
    random = np.random.default_rng(seed)
    if is_audio:
        originals = [random.integers(-32768, 32768, size).astype(np.int16) // loud for size, loud in ((9, 1), (70, 99))]
    else:
        originals = [random.choice([0, 3, 255], shape).astype(np.uint8) for shape in ((1, 9, 9), (3, 2, 5))]
    mutator, origins = GradientMutator.create(originals, norm=norm, radius=radius), torch.arange(12) % 2
    changes = torch.tensor(random.normal(size=(12, mutator.width)) * 10.0 ** random.integers(-4, 1, (12, 1))).float()
    recipes = mutator.recipes(origins, mutator.confine(origins, changes))
    for origin, mutant, parameters in zip(origins, rendered(mutator, recipes), recipes.parameters, strict=True):
        original = originals[origin].astype(float)
        difference = mutant - original
        assert np.array_equal(difference.ravel(), parameters[: mutant.size]) and not parameters[mutant.size :].any()
        if norm == "linf":
            assert np.abs(difference).max() <= radius * (32768 if is_audio else 255) + 1e-6
        else:
            assert np.linalg.norm(difference) < radius * np.linalg.norm(original)


@pytest.mark.parametrize(
    ("strategy", "search"), [("test4deep", {}), *(("dlfuzz", {"strategies": number}) for number in (1, 2, 3, 4))]
)
def test_pushing_neurons_raises_neuron_coverage_within_the_bound(toy, out, digits, strategy, search):
    add_code(toy, CNN)
    settings = {"model": "model.py:cnn", "criteria": {"nc": {"threshold": 0.75}}, "search": search}
    assert fuzzer.check(toy, set={"strategy": strategy}).mutation["radius"] == 0.02
    status = run(toy, out, 3000, strategy=strategy, mutation={"radius": 0.2}, **settings)
    assert status.coverage["nc"] > fuzzer.history(out)[0].coverage["nc"]
    _, x, originals = exported(out, digits, queue=True)
    assert 0.05 < (np.linalg.norm(x - originals, axis=(1, 2)) / np.linalg.norm(originals, axis=(1, 2))).max() < 0.2


@pytest.mark.parametrize("constraint", ["lighting", "occlusion", "blackout"])
def test_deepxplore_s_image_constraints(toy, out, digits, constraint):
    search = {"constraint": constraint, "patch": [3, 4], "step": 0.2}
    run(toy, out, 6000, search=search, **settings_for(toy, "deepxplore"))
    _, x, originals = exported(out, digits)
    assert len(x) > 1
    for mutant, original in zip(x, originals, strict=True):
        change = mutant - original
        if constraint == "lighting":
            # Values that were clipped on the way have lost their place.
            assert (
                np.ptp(change[(original > 100) & (original < 150) & (mutant > 0) & (mutant < 255)].tolist() or 0) <= 1
            )
        elif constraint == "occlusion":
            assert np.ptp(change.nonzero()[0]) < 3 and np.ptp(change.nonzero()[1]) < 4
        else:
            assert change.max() <= 0


@pytest.mark.parametrize("strategy", ["test4deep", "dlfuzz", "deepxplore", "bim"])
def test_a_table_s_rules_hold_under_a_gradient(out, strategy):
    rules = {0: "fixed", 1: "increase-only", 3: {"integer": True, "step": 40}}
    peers = ["../benchmarks/paper_models.py:tumours_wide"] * (strategy == "deepxplore")
    status = run(ROOT / "examples/tumours.yaml", out, 20_000, strategy=strategy, peers=peers, mutation={"rules": rules})
    with read_campaign(out) as campaign:
        shifts = [test.recipe["shift"] for _, test in campaign.tests("failures")]
    assert status.faults and not any("0" in shift or shift.get("1", 0) < 0 or shift.get("3", 0) % 1 for shift in shifts)


def test_only_mutants_within_testrnn_s_radius_fail(toy, out, digits):
    status = run(toy, out, 6000, strategy="testrnn", mutation={"radius": 0.015}, keep="all")
    _, x, originals = exported(out, digits)
    distances = np.linalg.norm(x - originals, axis=(1, 2)) / 255 / (x != originals).sum((1, 2))
    assert status.faults and 0.0145 < distances.max() <= 0.015 + 1e-9


def test_targeted_mutation_meets_conditions_that_random_mutation_does_not(mnist, tmp_path):
    random, targeted = (
        run(mnist, tmp_path / str(on), 12_000, strategy="testrnn", search={"targeted": on}).coverage["sc"]
        for on in (False, True)
    )
    assert targeted > random + 0.1


@pytest.mark.parametrize(
    ("example", "strategy"),
    [("sentiment", "testrnn"), ("molecules", "testrnn"), ("actions", "testrnn"), ("spoken_digits", "bim")],
)
def test_other_kinds(shared, out, example, strategy):
    status = run(ROOT / f"examples/{example}.yaml", out, 600, strategy=strategy, criteria={"sc": None, "tc-": None})
    assert status.executions == 600 and status.coverage["sc"] and status.coverage["tc-"]
    assert_consistent(out)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        ("prepare = lambda x: (x * 16).round() / 16", {}, "it is zero everywhere"),
        ("prepare = lambda x: torch.tensor(x.numpy())", {}, "none gets from this model's output back"),
        ("prepare = lambda x: x.detach()", {}, "none gets from this model's output back"),
        ("prepare = lambda x: x", {"oracle": "numbers", "tolerance": 9}, "judged by numbers"),
        ("prepare = lambda x: x", {"kind": "text"}, "text inputs have none"),
        ("prepare = lambda x: x", {"strategy": "deepxplore"}, "Name the others"),
        ("prepare = lambda x: x", {"peers": "model.py:load"}, "works on one model"),
        ("prepare = lambda x: x", {"guide": "btcov"}, "Add nc to 'guide'"),
        ("prepare = lambda x: x", {"search": {"lamda1": 1}}, "Did you mean 'lambda1'"),
        (
            "prepare = lambda x: x\nscript = lambda: torch.jit.trace(load(), torch.zeros(2, 1, 8, 8))",
            {"model": "model.py:script"},
            "TorchScript",
        ),
    ],
)
def test_refusals(toy, out, code, settings, message):
    add_code(toy, code)
    with pytest.raises(fuzzer.UserError, match=message):
        run(toy, out, **{"strategy": "test4deep", "preprocess": "model.py:prepare"} | settings)
    assert not out.exists()


def test_gates_can_be_recorded_while_a_gradient_is_followed(toy, tmp_path):
    plain = run(toy, tmp_path / "plain", 1500, strategy="bim")
    both = run(toy, tmp_path / "both", 1500, strategy="bim", criteria={"bc": None, "nc": None})
    assert both.faults == plain.faults and both.coverage["bc"] and both.coverage["nc"]


def test_without_training_data_every_strategy_is_measured_against_one_abstraction(toy, tmp_path):
    sizes = {
        run(toy, tmp_path / name, 50, strategy=name, train=None).abstraction for name in ("auto", "deeptest", "bim")
    }
    assert len(sizes) == 1


@pytest.mark.parametrize("goal", [{"faults": 60}, {"coverage": 0.45}, {"coverage": {"bscov": 0.7}}, {"plateau": 0.05}])
def test_a_campaign_stops_at_its_goal(toy, out, goal):
    status = run(toy, out, 5_000_000, until=goal, strategy="random")
    assert status.limit_reached == next(iter(goal)) and status.state == "finished"
    before = fuzzer.history(out)[-2]
    assert before.faults < goal.get("faults", 1e9) and before.executions > 0
    assert fuzzer.resume(out, executions=300).executions == status.executions + 300
