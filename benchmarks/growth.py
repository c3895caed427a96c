"""How soon a command answers, and what ten times the job costs.

python benchmarks/growth.py
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import subjects
import typer
import yaml

import fuzzer

TRACEFUZZ = [sys.executable, Path(__file__).parents[1] / "launch.py"]
MODEL = """
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(28, 128, batch_first=True), nn.Linear(128, {classes})

    def forward(self, images):
        return self.head(self.rnn(images[:, 0] * 8)[0].mean(1))

load = Model
"""


class Run(NamedTuple):
    seconds: float
    rate: float
    memory: int
    store: int


def _run(config: Path, out: Path, executions: int, cache: Path) -> Run:
    command = [*TRACEFUZZ, "run", config, "--out", out, "--executions", str(executions), "--workers", "0", "--json"]
    started, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(cache)}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment)
    status, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    rate = status["executions"] / status["seconds"]
    return Run(time.perf_counter() - started, rate, usage.ru_maxrss, (out / "campaign.lmdb").stat().st_size)


def _first_mutant(config: Path, out: Path, *options: str) -> float:
    """Until it is in the store, which is a little after it has run."""
    started = time.perf_counter()
    command = [*TRACEFUZZ, "run", config, "--out", out, "--executions", "2", "--set", "shrink=0", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (out / "writer.lock").exists() or not _executions(out):
            assert process.poll() is None or _executions(out), "the campaign did not start"
            time.sleep(0.05)
        return time.perf_counter() - started


def _executions(campaign: Path) -> int:
    try:
        return fuzzer.status(campaign).executions
    except fuzzer.UserError:
        return 0


def _seconds(*arguments: Any) -> float:
    started = time.perf_counter()
    subprocess.run([*TRACEFUZZ, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def _project(folder: Path, seeds: int = 300, train: int = 5000, length: int = 1, classes: int = 100) -> Path:
    """An untrained LSTM, on `length` digits one above the other."""
    folder.mkdir()
    digits = np.load(subjects.DATA / "mnist/train.npz")["x"]
    for name, count, order in (("seeds", seeds, digits[::-1]), ("train", train, digits)):
        np.save(folder / f"{name}.npy", order[: count * length].reshape(count, -1, 28))
    (folder / "model.py").write_text(MODEL.format(classes=classes))
    config = {"model": "model.py:load", "kind": "image", "seeds": "seeds.npy", "train": "train.npy"}
    (folder / "campaign.yaml").write_text(yaml.safe_dump(config))
    return folder / "campaign.yaml"


def main(part: str = "start,executions,sizes") -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        configs = {}
        for name in ("image_small", "text_small", "audio_small"):
            (folder / name).mkdir()
            configs[name] = subjects.write_project(name, folder / name)
        for name, config in configs.items() if "start" in part else ():
            _first_mutant(config, folder / name / "profiled", "--workers", "0")
            alone = _first_mutant(config, folder / name / "alone", "--workers", "0")
            print(
                f"{name}: first mutant after {alone:.1f} s; on Ray, {_first_mutant(config, folder / name / 'ray'):.1f}"
            )
        for arguments in (["--help"], ["status", folder / name / "ray"]) if "start" in part else ():
            print(f"{arguments[0]}: {median(_seconds(*arguments) for _ in range(5)):.2f} s", flush=True)
        for name, count in (("image_small", 100_000), ("text_small", 40_000), ("audio_small", 20_000)):
            if "executions" in part:
                _run(configs[name], folder / name / "0", 1, folder)
                one, ten = (_run(configs[name], folder / name / str(n), n * count, folder) for n in (1, 10))
                ratios = (f"{key} {getattr(ten, key) / getattr(one, key):.2f}" for key in ("memory", "rate", "store"))
                print(f"{name}, ten times {count:,} executions: {', '.join(ratios)}", flush=True)
        if "sizes" in part:
            usual = _run(_project(folder / "usual"), folder / "usual/out", 50_000, folder / "usual")
            for key, size in {"seeds": 3000, "train": 50_000, "length": 10, "classes": 1000}.items():
                more = _run(_project(folder / key, **{key: size}), folder / key / "out", 50_000, folder / key)
                print(
                    f"Ten times the {key}: time {more.seconds / usual.seconds:.2f}, rate {more.rate / usual.rate:.2f}"
                )


if __name__ == "__main__":
    typer.run(main)
