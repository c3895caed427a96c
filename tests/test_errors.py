"""Wrong input: one message with the cause and the way out, and nothing written."""

import json
import subprocess
import sys

import numpy as np
import pytest

import fuzzer
from fuzzer.config import Limits
from tests.support import add_code, cli, run

BROKEN = """
def missing():
    return torch.load("nowhere.pt")
def weights():
    return load().state_dict()
def wide():
    model = load()
    model.rnn = nn.GRU(28, 24, batch_first=True)
    return model
def argmax(scores):
    return scores.argmax(1)
def noisy(scores):
    return scores + torch.randn_like(scores)
def nan(scores):
    return scores * torch.nan
"""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stratgy": "random"}, "'stratgy' is not a known key. Did you mean 'strategy'"),
        ({"grid.partition": 4}, "Did you mean 'partitions'"),
        ({"grid.partitions": 0}, "'grid.partitions' is 0"),
        ({"mutation.rotation": [-5, 5]}, "Did you mean 'rotate'"),
        ({"mutation.rotate": [5, 10]}, r"low <= 0 <= high"),
        ({"mutation.operators": ["spin"]}, "no operator 'spin'"),
        ({"kind": "images"}, "Did you mean 'image'"),
        ({"strategy": "deepsteller"}, "Did you mean 'deepstellar'"),
        ({"guide": "btcoverage"}, "Did you mean 'btcov'"),
        ({"criteria.sbcov.steps": 2}, "criteria.sbcov.*'steps'"),
        ({"criteria.wtcov.weights": "shares"}, "criteria.wtcov.*'shares'"),
        ({"layer": "rn"}, "no traceable layer 'rn'.*rnn"),
        ({"model": "model.py"}, "file.py:name"),
        ({"model": "modle.py:load"}, "modle.py, which does not exist"),
        ({"model": "model.py:lode"}, "Did you mean 'load'"),
        ({"model": "no_such_package.models:load"}, "No module named 'no_such_package'"),
        ({"model": "model.py:missing"}, r"nowhere.pt.*\(model.py, line \d+\)"),
        ({"model": "model.py:weights"}, "must return a torch.nn.Module"),
        ({"model": "model.py:wide"}, r"float32 \[B, 1, 8, 8\].*Expected 28, got 8.*'preprocess'"),
        ({"postprocess": "model.py:argmax"}, "int64.*class scores"),
        ({"postprocess": "model.py:noisy"}, "different outputs for the same input"),
        ({"postprocess": "model.py:nan"}, "not finite for any seed"),
        ({"seeds": "sedes.npz"}, "sedes.npz, which does not exist"),
    ],
)
def test_a_wrong_setting(toy, out, settings, message):
    add_code(toy, BROKEN)
    with pytest.raises(fuzzer.UserError, match=message):
        run(toy, out, **settings)
    assert not out.exists()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("seeds", lambda x, y: {"x": x, "y": (y + 1) % 10}, "gets all 30 seeds wrong"),
        ("seeds", lambda x, y: {"x": x, "y": y + 1}, r"label 10 is not one of the model's classes 0\.\.9"),
        ("seeds", lambda x, y: {"x": x, "y": y[:5]}, "30 inputs, but 'y'"),
        ("seeds", lambda x, y: {"images": x, "digits": y}, "no array 'x', only images, digits"),
        ("seeds", lambda x, y: {"x": x.reshape(30, 64), "y": y}, r"Reshape it to \[N, H, W\]"),
        ("seeds", lambda x, y: {"x": (x - 33.0) / 78, "y": y}, "normalise them in a 'preprocess'"),
        ("seeds", lambda x, y: {"x": x[:0], "y": y[:0]}, "holds no inputs"),
        ("seeds", lambda x, y: {"x": x.astype(object), "y": y}, "Save plain arrays"),
        ("train", lambda x, y: {"x": x[:, :, :7]}, "takes the seeds but not the inputs in"),
    ],
)
def test_wrong_data(toy, out, key, change, message):
    np.savez(toy.with_name(f"{key}.npz"), **change(**np.load(toy.with_name("seeds.npz"))))
    with pytest.raises(fuzzer.UserError, match=message):
        run(toy, out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("text", "message"), [("", "at least model"), ("model: [", "not valid YAML"), ("kind: image", "'seeds' is missing")]
)
def test_a_wrong_file(toy, out, text, message):
    toy.write_text(text)
    with pytest.raises(fuzzer.UserError, match=message):
        run(toy, out)


def test_a_file_saved_on_windows_reads_the_same(toy, tmp_path):
    clean = run(toy, tmp_path / "clean", 200)
    toy.write_bytes(toy.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(toy, tmp_path / "windows", 200).coverage == clean.coverage


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2.5 m", 150), ("45", 45), (7, 7)])
def test_durations(text, seconds):
    assert Limits(time=text).time == seconds


@pytest.mark.parametrize("text", ["soon", "5 minutes", "-3s", "0", "10ms"])
def test_wrong_durations(toy, out, text):
    with pytest.raises(fuzzer.UserError, match="'time'"):
        fuzzer.run(toy, out, time=text)


def test_the_command_exits_2_with_one_message_before_ray_starts(toy, out):
    add_code(toy, f"{BROKEN}\nprint('a model that talks')")
    done = cli("run", toy, "--out", out, "--set", "model=model.py:wide", "--json")
    assert done.returncode == 2 and "preprocess" in json.loads(done.stdout)["error"]
    assert done.stderr.count("Error: The model") == 1 and "Traceback" not in done.stderr and "Ray" not in done.stderr


@pytest.mark.parametrize("args", [["status"], ["resume"], ["export", "x.npz"]])
def test_a_folder_without_a_campaign(tmp_path, args):
    done = cli(args[0], tmp_path, *args[1:], cwd=tmp_path)
    assert done.returncode == 2 and "no campaign" in done.stderr and not list(tmp_path.iterdir())


def test_help_and_status_load_no_heavy_library(toy, out):
    run(toy, out, 10)
    script = f"import sys, fuzzer.cli.main; fuzzer.status({str(out)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "lmdb" in modules and not {"torch", "ray", "numpy", "pydantic"} & set(modules)
