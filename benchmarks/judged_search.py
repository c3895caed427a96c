"""What each strategy finds on an MNIST model, and how often an independent CNN still sees the original's digit.

python benchmarks/judged_search.py examples/mnist.yaml
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from digit_models import DATA, judge
from rich import print

import fuzzer
from fuzzer.cli.view import compared
from fuzzer.commands.compare import campaign_folder


@torch.no_grad()
def agreement(model: torch.nn.Module, x: np.ndarray, labels: np.ndarray) -> float:
    answers = torch.cat([model(part[:, None] / 255).argmax(1) for part in torch.from_numpy(x).split(500)])
    return float((answers.numpy() == labels).mean())


def main(config: Path, executions: int = 88_000, repeats: int = 5) -> None:
    model, test = judge(), np.load(DATA / "mnist/test.npz")
    print(f"The judge gets {agreement(model, test['x'], test['y']):.2%} of the test images right.")
    strategies = ["auto", "deepstellar", "random"]
    with TemporaryDirectory() as folder:
        print(
            compared(
                fuzzer.compare(
                    config, strategies, executions=executions, repeats=repeats, out=folder, set={"shrink": 0.1}
                )
            )
        )
        for name in strategies:
            campaigns = [campaign_folder(Path(folder), name, seed) for seed in range(repeats)]
            exports = [np.load(fuzzer.export(campaign, campaign / "failures.npz").path) for campaign in campaigns]
            shares = [agreement(model, failures["x"], failures["label"]) for failures in exports]
            print(f"{name}: the judge sees the original's digit in {np.mean(shares):.2%} of the stored failures.")


if __name__ == "__main__":
    typer.run(main)
