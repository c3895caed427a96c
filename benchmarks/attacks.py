"""FGSM, BIM and DeepFool beside Foolbox's, with the same settings on the same 500 MNIST test images.

python benchmarks/attacks.py
"""

import timeit
from functools import partial

import foolbox
import numpy as np
import torch
from digit_models import DATA
from mnist import load
from paper_models import lenet5

from mutators import attacks


def main() -> None:
    test = np.load(DATA / "mnist/test.npz")
    x, y = torch.tensor(test["x"][:500, None]) / 255, torch.tensor(test["y"][:500])
    print("| Model | Attack | Ours, s | Foolbox, s | Ratio | Same label |\n|" + " --- |" * 6)
    for name, model in (("LSTM", load().eval()), ("LeNet-5", lenet5())):
        wrapped = foolbox.PyTorchModel(model, (0, 1))
        pairs = {
            "FGSM": (partial(attacks.fgsm, eps=0.1), partial(foolbox.attacks.FGSM().run, epsilon=0.1)),
            "BIM": (
                partial(attacks.bim, eps=0.1, step=0.02),
                partial(foolbox.attacks.LinfBasicIterativeAttack().run, epsilon=0.1),
            ),
            "DeepFool": (attacks.deepfool, foolbox.attacks.L2DeepFoolAttack().run),
        }
        for attack, (ours, theirs) in pairs.items():
            calls = (partial(ours, model, x, y), partial(theirs, wrapped, x, y))
            labels = [model(call()).argmax(1) for call in calls]
            rounds = {"FGSM": 30, "BIM": 5, "DeepFool": 1}[attack]
            seconds = np.median([[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)], 0)
            same = (labels[0] == labels[1]).float().mean()
            times = f"{seconds[0]:.3f} | {seconds[1]:.3f} | {seconds[0] / seconds[1]:.2f}"
            print(f"| {name} | {attack} | {times} | {same:.1%} |")


if __name__ == "__main__":
    main()
