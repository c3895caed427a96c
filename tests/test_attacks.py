"""FGSM, BIM and DeepFool beside Foolbox's."""

import warnings

import numpy as np
import pytest
import torch

import fuzzer
from mutators import attacks
from tests.support import run

with warnings.catch_warnings(action="ignore"):
    import foolbox


@pytest.fixture
def case(digits):
    x, y = torch.tensor(digits["x"][digits["seeds"]])[:, None] / 255, torch.tensor(digits["y"][digits["seeds"]])
    return digits["model"], foolbox.PyTorchModel(digits["model"], (0, 1)), x, y


def test_fgsm_and_bim(case):
    model, wrapped, x, y = case
    torch.testing.assert_close(attacks.fgsm(model, x, y, 0.1), foolbox.attacks.FGSM().run(wrapped, x, y, epsilon=0.1))
    theirs = foolbox.attacks.LinfBasicIterativeAttack().run(wrapped, x, y, epsilon=0.1)
    torch.testing.assert_close(attacks.bim(model, x, y, 0.1, 0.02), theirs)
    stopped = attacks.bim(model, x, y, 0.3, 0.02, steps=30, stop_at_flip=True)
    assert (model(stopped).argmax(1) != y).all() and (stopped - x).abs().amax((1, 2, 3)).median() < 0.15


def test_deepfool(case):
    model, wrapped, x, y = case
    ours = attacks.deepfool(model, x, y)
    torch.testing.assert_close(ours, foolbox.attacks.L2DeepFoolAttack().run(wrapped, x, y), atol=1e-4, rtol=0)
    assert (model(ours).argmax(1) != y).all()


def test_the_fgsm_campaign_first_finds_what_foolbox_does(case, toy, out):
    model, wrapped, x, y = case
    theirs = foolbox.attacks.FGSM().run(wrapped, x, y, epsilon=25 / 255)
    fooled = model(theirs).argmax(1) != y
    run(toy, out, 1000, strategy="fgsm", keep="all")
    ours = {image.tobytes() for image in np.load(fuzzer.export(out, out / "found.npz").path)["x"]}
    assert fooled.sum() > 5 and {(image * 255).round().byte().numpy().tobytes() for image in theirs[fooled]} <= ours
