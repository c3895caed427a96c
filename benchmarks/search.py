"""What each strategy finds at an equal number of executions.

python benchmarks/search.py examples/mnist.yaml --executions 88000 --judge-digits
"""

import logging
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer

import fuzzer


def still_shows_digit(x: np.ndarray, labels: np.ndarray) -> float:
    from digit_models import judge

    with torch.no_grad():
        model = judge()
        answers = torch.cat([model(part[:, None] / 255).argmax(1) for part in torch.from_numpy(x).split(500)])
    return float((answers.numpy() == labels).mean())


def main(config: Path, executions: int = 88_000, repeats: int = 5, judge_digits: bool = False) -> None:
    logging.disable(logging.WARNING)
    columns = ["Faults", "With no chosen pixels", "BTCov", *["Digit still seen"] * judge_digits]
    print(f"| Strategy | {' | '.join(columns)} |\n|" + " --- |" * (len(columns) + 1))
    for strategy in ("auto", "deepstellar", "random"):
        runs = []
        for seed in range(repeats):
            with TemporaryDirectory() as folder:
                status = fuzzer.run(config, folder, executions=executions, workers=0, seed=seed, strategy=strategy)
                runs.append([status.faults, status.natural_faults, status.coverage["btcov"]])
                if judge_digits:
                    failures = np.load(fuzzer.export(folder, Path(folder, "failures.npz")).path)
                    runs[-1].append(still_shows_digit(failures["x"], failures["label"]))
        cells = [
            f"{statistics.mean(values):.{3 * (place > 1)}f} ± {statistics.pstdev(values):.{3 * (place > 1)}f}"
            for place, values in enumerate(zip(*runs, strict=True))
        ]
        print(f"| {strategy} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
