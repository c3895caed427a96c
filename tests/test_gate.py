"""Replaying failures, marking them, and failing a build on them."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.torch import save_file

import fuzzer
from tests.support import add_code, cli, run

# It answers with the label of the nearest seed, so it gets most mutants right.
NEAREST = """
class Nearest(nn.Module):
    def forward(self, images):
        import numpy as np
        seeds = np.load(Path(__file__).with_name("seeds.npz"))
        nearest = torch.cdist(images.flatten(1), torch.tensor(seeds["x"]).flatten(1) / 255).argmin(1)
        return torch.eye(10)[seeds["y"][nearest.numpy()].reshape(-1)]
"""


def test_all_fail_again_and_junit_has_a_test_for_each_fault(toy, out, tmp_path):
    names = [f"<b>&\x01{digit}]]>" for digit in range(10)]
    status = run(toy, out, 1500, classes=names)
    done = cli("replay", out, "--junit", tmp_path / "junit.xml", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["tested"], result["failing"]) == (1, status.stored, status.stored)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert int(suite.get("tests")) == int(suite.get("failures")) == len(suite.findall("*/failure")) == status.faults
    assert "<b>&\ufffd" in suite.find("*/failure").get("message")


def test_an_exported_folder_moves_with_its_project_and_says_what_a_new_model_fixed(toy, out, tmp_path, monkeypatch):
    run(toy, out, 1500, mutation={"operators": ["pixels", "brightness", "contrast", "translate"]})
    add_code(toy, NEAREST)
    fuzzer.export(out, toy.parent / "tests/faults")
    assert str(tmp_path) not in (toy.parent / "tests/faults/replay.json").read_text()
    shutil.rmtree(out)
    monkeypatch.chdir(shutil.move(toy.parent, tmp_path / "clone"))
    assert fuzzer.replay("tests/faults").fixed == 0
    result = fuzzer.replay("tests/faults", model="model.py:Nearest")
    assert result.fixed and result.remaining and not result

    remaining = [fault.name for fault in result.faults if fault.state == "remains"]
    fuzzer.mark("tests/faults", "accepted", remaining[1:], note="known")
    assert fuzzer.replay("tests/faults", model="model.py:Nearest").remaining == 1
    assert cli("mark", "tests/faults", "invalid", remaining[0]).returncode == 0
    done = cli("replay", "tests/faults", "--model", "model.py:Nearest", "--junit", "junit.xml")
    assert done.returncode == 0 and len(ElementTree.parse("junit.xml").findall(".//skipped")) == len(remaining)
    fuzzer.mark("tests/faults", "open", remaining[:2])
    assert fuzzer.replay("tests/faults", model="model.py:Nearest", only=remaining[1:3]).remaining == 1


def test_new_weights(toy, out, digits, tmp_path):
    run(toy, out, 1000)
    weights = {name: value.clone() for name, value in digits["model"].state_dict().items()}
    weights["head.bias"][3] = 1e4
    save_file(weights, tmp_path / "threes.safetensors")
    fixed = [
        fault.name for fault in fuzzer.replay(out, model=tmp_path / "threes.safetensors").faults if not fault.failing
    ]
    assert fixed and {digits["y"][digits["seeds"][int(name.split(":")[0])]] for name in fixed} == {3}


def test_a_gate_that_tested_nothing_does_not_pass(toy, out, tmp_path):
    run(toy, out, 50, mutation={"operators": ["brightness"], "brightness": 0.1})
    done = cli("replay", out, "--junit", tmp_path / "junit.xml")
    assert done.returncode == 1 and "nothing to test" in done.stderr
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: fuzzer.replay(out, only=["99:1"]), "has no fault or failure '99:1'"),
        (lambda out: fuzzer.mark(out, "invalid", ["99:1"]), "has no fault or failure"),
        (lambda out: fuzzer.mark(out, "fine", ["0:1"]), "Choose from"),
        (lambda out: fuzzer.replay(out.parent), "neither a campaign"),
        (lambda out: fuzzer.replay(out, model="missing.safetensors"), "Cannot load 'weights"),
        (lambda out: fuzzer.replay(out, set={"postprocess": "model.py:two"}), "does not have the campaign's classes"),
        (lambda out: fuzzer.replay(out, set={"preprocess": "model.py:two"}), "fails on the originals"),
    ],
)
def test_refusals(toy, out, call, message):
    add_code(toy, "two = lambda x: x[..., :2]")
    run(toy, out, 500)
    with pytest.raises(fuzzer.UserError, match=message):
        call(out)


def test_a_missing_file_is_an_error_and_not_a_fix(toy, out, tmp_path):
    run(toy, out, 500)
    fuzzer.export(out, tmp_path / "faults")
    next((tmp_path / "faults").glob("*.png")).unlink()
    with pytest.raises(fuzzer.UserError, match="Restore it"):
        fuzzer.replay(tmp_path / "faults")


def test_a_run_fails_on_a_threshold_of_unmarked_faults(toy, out):
    done = cli("run", toy, "--out", out, "--workers", 0, "--executions", 300, "--max-faults", 0, "--json")
    faults = json.loads(done.stdout)["faults"]
    assert done.returncode == 1 and f"{faults} faults are more than" in done.stderr
    fuzzer.mark(out, "accepted", [fuzzer.replay(out).faults[0].name])
    assert cli("resume", out, "--max-faults", faults - 1).returncode == 0


@pytest.mark.parametrize(
    ("settings", "broken", "is_marked"),
    [
        ({}, "0 * scores", False),
        ({}, "-scores", False),
        ({}, "scores * torch.nan", True),
        ({"oracle": "numbers", "tolerance": 2, "seeds": "unlabelled.npy"}, "0 * scores + 1000", False),
    ],
)
def test_a_useless_model_passes_nothing(toy, out, settings, broken, is_marked):
    np.save(toy.with_name("unlabelled.npy"), np.load(toy.with_name("seeds.npz"))["x"])
    add_code(toy, f"broken = lambda scores: {broken}")
    status = run(toy, out, 500, **settings)
    fuzzer.mark(out, "accepted", [fault.name for fault in fuzzer.replay(out).faults if is_marked])
    assert fuzzer.replay(out, set={"postprocess": "model.py:broken"}).failing == status.stored > 0


def test_a_copied_project_replays_its_own_model(toy, tmp_path):
    run(toy, toy.parent / "campaign", 300)
    copy = shutil.copytree(toy.parent, tmp_path / "copy")
    add_code(copy / "campaign.yaml", "raise RuntimeError('the copy')")
    with pytest.raises(fuzzer.UserError, match="the copy"):
        fuzzer.replay(copy / "campaign")
