"""Detecting attacked inputs."""

import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import fuzzer
from abstraction import AbstractionError, Trace
from abstraction.detection import Guard, StepGaussians
from abstraction.detection.detector import threshold_for
from abstraction.detection.gaussians import Seen
from fuzzer.config import read_config
from fuzzer.project import Project
from mutators import attacks
from tests.support import ROOT, cli_json, run
from tests.test_resume import change_weights

SPEAK = """
import io, subprocess, soundfile

def speak(text):
    return soundfile.read(io.BytesIO(subprocess.run(["espeak-ng", "--stdout"], input=text.encode(), stdout=-1).stdout))

def decode(scores):
    return ["zero one two three four five six seven eight nine".split()[best] for best in scores.argmax(1)]

def unlabelled():
    from spoken_digits import recordings
    return [wave for wave, _ in recordings(range(2))]
"""


def load(config):
    project = Project(*read_config(config, {}))
    return project.load("model", project.config.model)().eval()


def auroc(benign, attacked):
    return roc_auc_score([0] * len(benign) + [1] * len(attacked), [*benign, *attacked])


def test_the_published_model(mnist, shared, tmp_path):
    model, test, train = load(mnist), np.load(shared / "mnist/test.npz"), np.load(shared / "mnist/train.npz")
    np.savez(tmp_path / "train.npz", x=train["x"][:15_000])
    guard = Guard(model, fuzzer.detect_fit(mnist, tmp_path / "detector", set={"train": tmp_path / "train.npz"}).path)
    x, y = torch.tensor(test["x"][:, None]) / 255, torch.tensor(test["y"])
    attacked = attacks.bim(model, x[:300], y[:300], 0.1, 0.02)
    output, benign = guard(x[5000:])
    assert auroc(benign, guard(attacked[model(attacked).argmax(1) != y[:300]])[1]) > 0.995
    assert 0.005 < (guard(x)[1] > guard.threshold).float().mean() < 0.02
    with torch.inference_mode():
        assert torch.equal(output, model(x[5000:]))


@pytest.mark.parametrize("method", ["gaussian", "stsim", "ttsim"])
def test_the_command_line_and_serving_agree_and_refuse_other_weights(toy, out, tmp_path, digits, method):
    run(toy, out, 2000, strategy="bim")
    options = [] if method == "gaussian" else ["--method", method, "--adversarial", out]
    cli_json("detect", "fit", toy, "--out", toy.parent / "detector", *options)
    moved = shutil.move(toy.parent, tmp_path / "moved")
    benign, attacked = (fuzzer.detect_score(moved / "detector", each) for each in (moved / "seeds.npz", out))
    assert auroc(benign.scores, attacked.scores) > (0.9 if method == "gaussian" else 0.7)
    assert np.mean(attacked.flagged) > np.mean(benign.flagged)
    guard, x = Guard(digits["model"], moved / "detector"), torch.tensor(digits["x"][digits["seeds"]])[:, None] / 255
    with ThreadPoolExecutor(4) as pool:
        served = [float(scores) for _, scores in pool.map(guard, x.split(1))]
    assert served == pytest.approx(benign.scores, rel=1e-3, abs=1e-4)

    change_weights(moved / "campaign.yaml")
    with pytest.raises(fuzzer.UserError, match="other weights"):
        fuzzer.detect_score(moved / "detector", out)
    with pytest.raises(AbstractionError, match="other weights"):
        Guard(load(moved / "campaign.yaml"), moved / "detector")


def test_a_newer_or_damaged_detector_gets_a_message(toy, tmp_path):
    folder, seeds = tmp_path / "detector", toy.with_name("seeds.npz")
    fuzzer.detect_fit(toy, folder)
    assert len(cli_json("detect", "score", folder, seeds)["scores"]) == 30
    (folder / "detector.safetensors").write_bytes((folder / "detector.safetensors").read_bytes()[:999])
    with pytest.raises(fuzzer.UserError, match="damaged"):
        fuzzer.detect_score(folder, seeds)
    (folder / "detector.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(fuzzer.UserError, match="Upgrade"):
        fuzzer.detect_score(folder, seeds)
    with pytest.raises(fuzzer.UserError, match="at least 9,999 held-out inputs"):
        fuzzer.detect_fit(toy, tmp_path / "strict", false_alarms=1e-4)


def test_padding_changes_no_score_and_an_overfitted_model_is_calibrated_on_its_seeds(shared, tmp_path):
    config = ROOT / "examples/sentiment.yaml"
    fitted = fuzzer.detect_fit(config, tmp_path / "detector")
    result = fuzzer.detect_score(fitted.path, shared / "sentiment/test.csv")
    assert 0.004 < np.mean(result.flagged) < 0.02
    (tmp_path / "texts.txt").write_text("a fine film\nthis one goes on and on and is not good at all")
    project = Project(*read_config(config, {}))
    served = Guard(load(config), fitted.path)(
        *project.load("preprocess", "sentiment.py:preprocess")(["a fine film", "and " * 30])
    )
    assert served[1][0].item() == pytest.approx(
        fuzzer.detect_score(fitted.path, tmp_path / "texts.txt").scores[0], rel=1e-3
    )


def test_a_transcript_s_reference_is_spoken(shared, tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    (tmp_path / "speech.py").write_text(SPEAK)
    config, speech = ROOT / "examples/spoken_digits.yaml", f"{tmp_path}/speech.py"
    settings = {"postprocess": f"{speech}:decode", "seeds": f"{speech}:unlabelled", "train": f"{speech}:unlabelled"}
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).uniform(-0.5, 0.5, (20, 4000)))
    options = {"method": "stsim", "adversarial": tmp_path / "noise.npy", "speak": f"{speech}:speak"}
    fuzzer.detect_fit(config, tmp_path / "detector", set=settings, **options)
    soundfile.write(tmp_path / "seven.wav", *runpy.run_path(speech)["speak"]("seven"), "FLOAT")
    spoken, noise = (fuzzer.detect_score(tmp_path / "detector", tmp_path / name) for name in ("seven.wav", "noise.npy"))
    assert spoken.scores[0] < min(noise.scores) and not spoken.flagged[0]


def test_classes_with_one_example_or_none():
    generator = torch.Generator().manual_seed(0)
    centres = 3 * torch.randn(4, 1, 20, generator=generator)

    def seen(classes, like=None):
        states = centres[classes if like is None else like] + torch.randn(len(classes), 5, 20, generator=generator)
        return Seen(Trace(states), torch.eye(4)[classes])

    training = seen([0] * 300 + [1] * 300 + [2])
    scorer = StepGaussians.fit(lambda: [training])
    common, rare, unseen = (scorer.score(seen([number] * 200)) for number in (0, 2, 3))
    assert rare.mean() == pytest.approx(common.mean(), rel=0.25) and unseen.isfinite().all()
    assert scorer.score(seen([2] * 200, like=[0] * 200)).min() > rare.max()


@given(st.integers(20, 400), st.floats(0.05, 0.5))
def test_the_threshold_flags_no_more_than_was_asked_for(count, share):
    flagged = int((torch.arange(count) > threshold_for(torch.arange(float(count)), share)).sum())
    assert (flagged + 1) / (count + 1) <= share + 1e-9 < (flagged + 2) / (count + 1) + 1e-9
