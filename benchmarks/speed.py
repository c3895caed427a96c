"""Every strategy, criterion and command on every subject, beside the bare forward pass of the same work.

python benchmarks/speed.py                                       # the table of docs/performance.md
python benchmarks/speed.py --subject text_small --row auto       # one cell of it
python benchmarks/speed.py --subject examples/mnist.yaml --row Ray --time 30
"""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time as clock
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import subjects
import torch
import typer
from bare import Bare, machine_rate

import fuzzer
from abstraction import CRITERIA
from fuzzer.config import read_config
from fuzzer.engine.scout import has_fast_bfloat16
from fuzzer.search import STRATEGIES
from fuzzer.store.campaign import read_campaign

LAUNCH = Path(__file__).parents[1] / "launch.py"
RAY, EXACT = "Ray", "exact"
COMMANDS = ["init", "check", "status", "export", "report", "mark", "replay", "resume", "shrink", "compare", "repair"]
COMMANDS += ["coverage", "chain", "similarity", "detect_fit", "detect_score"]
ROWS = [RAY, EXACT, *STRATEGIES, *CRITERIA, *COMMANDS]


class Cell(NamedTuple):
    seconds: float
    bare: float
    """What the model alone takes for the same work; 0 where there is none, or none that is known."""
    cli_adds: float | None = None

    def __str__(self) -> str:
        if self.cli_adds is None:
            return f"{self.bare / self.seconds:.2f}"
        return f"{self.seconds:.1f}" + f" ({self.bare:.1f})" * bool(self.bare)


def _cli(*arguments: Any, **environment: str) -> dict[str, Any]:
    command = [sys.executable, LAUNCH, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode > 1 or not done.stdout:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def _config(subject: str, folder: Path) -> Path:
    return subjects.write_project(subject, folder) if subject in subjects.SUBJECTS else Path(subject).absolute()


def on_ray(subject: str, seconds: float) -> Cell:
    """`auto` through the command line, on the whole machine."""
    with TemporaryDirectory() as scratch:
        out = Path(scratch) / "campaign"
        status = _cli("run", _config(subject, Path(scratch)), "--out", out, "--time", seconds, "--set=shrink=0")
        return Cell(status["seconds"], status["executions"] / machine_rate(out))


def on_one_core(subject: str, rows: list[str], seconds: float) -> dict[str, Cell]:
    torch.set_num_threads(1)
    cells, bares = {}, {}
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = _config(subject, folder)

        def campaign(row: str) -> Cell:
            settings = {"shrink": 0, **_settings(row, subject, config)}
            if (has_peers := "peers" in settings) not in bares:
                fuzzer.run(config, folder / f"{row}-bare", executions=1, workers=0, set=settings)
                bares[has_peers] = Bare(folder / f"{row}-bare")
            ways = [False, True] if _needs_gradient(row) else [False]
            # Before and after, because a shared machine's speed drifts within seconds.
            before = [bares[has_peers].seconds_each(with_backward) for with_backward in ways]
            status = fuzzer.run(config, folder / row, time=seconds, workers=0, set=settings)
            after = [bares[has_peers].seconds_each(with_backward) for with_backward in ways]
            with read_campaign(folder / row) as reader:
                passes = reader.counters().backward // 2
            forward, both = np.mean([before, after], 0)[[0, -1]]
            backward = both - forward
            return Cell(status.seconds, (status.executions - 2 * passes) * forward + passes * backward)

        for row in dict.fromkeys(["auto"] * any(row in COMMANDS for row in rows) + rows):
            if row not in COMMANDS and _applies(row, config):
                cells[row] = campaign(row)
                print(subject, row, cells[row], file=sys.stderr, flush=True)
        wanted = [row for row in COMMANDS if row in rows]
        for row, cell in _commands(config, folder, bares[False].seconds_each(), wanted) if wanted else ():
            cells[row] = cell
            print(subject, row, cell, f"+{cell.cli_adds:.1f}", file=sys.stderr, flush=True)
    return cells


def _needs_gradient(row: str) -> bool:
    return row in STRATEGIES and STRATEGIES[row].search.needs_gradient


def _applies(row: str, config: Path) -> bool:
    return not (_needs_gradient(row) and read_config(config, {})[0].kind in ("text", "smiles"))


def _settings(row: str, subject: str, config: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"strategy": row} if row in STRATEGIES else {"guide": row}
    if row == EXACT:
        return {"scouting": False}
    if row == "deepxplore":
        settings["peers"] = f"{subjects.__file__}:parts.{subject}.peer"
    if row in ("testrnn", "bc"):
        check = fuzzer.check(config)
        if next(layer.type for layer in check.layers if layer.name == check.layer) not in ("LSTM", "GRU"):
            settings["criteria.bc.signal"] = "h"
    return settings


def _commands(config: Path, folder: Path, each: float, wanted: list[str]) -> Iterator[tuple[str, Cell]]:
    """Each runs twice, as a function and on the command line, with the profile cached."""
    campaign, settings = folder / "auto", read_config(config, {})[0]
    if "coverage" in wanted:
        fuzzer.coverage(config, config.with_name("seeds.npz"))
    seeds, train, status = config.with_name("seeds.npz"), config.with_name("train.npz"), fuzzer.status(campaign)
    some, many, second = len(np.load(seeds)["y"]), len(np.load(train)["y"]), max(int(1 / each), 30)
    fault = next(iter(fuzzer.replay(campaign).faults), None) if "mark" in wanted else None
    for row in wanted:
        times = []
        for way in ("function", "cli"):
            out, detector = folder / f"{row}-{way}", folder / f"detect_fit-{way}"
            copy = shutil.copytree(campaign, f"{out}-copy") if row in ("resume", "shrink") else None
            arguments, options, inputs = {
                "init": ([settings.model, seeds], {"out": out.with_suffix(".yaml"), "kind": settings.kind}, 0),
                "check": ([config], {}, some),
                "export": ([campaign, out], {}, 0),
                "mark": ([campaign, "open", fault and fault.name], {}, 0),
                "replay": ([campaign], {}, status.stored),
                "resume": ([copy], {"executions": second, "workers": 0}, second),
                "shrink": ([copy], {"executions": second}, 0),
                "compare": ([config], {"strategies": "auto", "executions": second, "repeats": 1}, second),
                "repair": ([campaign], {"out": out.with_suffix(".safetensors"), "steps": 4, "executions": second}, 0),
                "coverage": ([config, train], {}, many),
                "chain": ([config], {"out": out.with_suffix(".png")}, 0),
                "similarity": ([config, seeds, train], {}, some + many),
                "detect_fit": ([config], {"out": detector, "false_alarms": 0.1}, many),
                "detect_score": ([detector, train], {}, many),
            }.get(row, ([campaign], {}, 0))
            if None in arguments:
                break
            started = clock.perf_counter()
            if way == "cli":
                _cli(
                    *row.split("_"),
                    *arguments,
                    *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()),
                    OMP_NUM_THREADS="1",
                )
            else:
                getattr(fuzzer, row)(*arguments, **options | ({"strategies": ["auto"]} if row == "compare" else {}))
            times.append(clock.perf_counter() - started)
        else:
            yield row, Cell(times[0], inputs * each, times[1] - times[0])


def main(
    subject: Annotated[list[str] | None, typer.Option(help="A name in subjects.py, or a campaign.yaml.")] = None,
    row: Annotated[
        list[str] | None, typer.Option(help="Ray, exact (auto without scouting), a strategy, a criterion or a command.")
    ] = None,
    time: Annotated[float, typer.Option(help="Seconds for a campaign; twice as many on Ray.")] = 10,
) -> None:
    names, rows = subject or list(subjects.SUBJECTS), row or ROWS
    local = partial(on_one_core, rows=[each for each in rows if each != RAY], seconds=time)
    # With every core busy, as in a real campaign.
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        cells = dict(zip(names, pool.map(local, names), strict=True))
    columns = defaultdict(list)
    for name in names:
        cells[name] |= {RAY: on_ray(name, 2 * time)} if RAY in rows else {}
        columns[name.removesuffix("_small").removesuffix("_large")].append(name)
    print(f"Scouting is {'possible' if has_fast_bfloat16() else 'off'} on this CPU.\n")
    print(f"| | {' | '.join(columns)} | The command line adds |\n|" + " --- |" * (len(columns) + 2))
    for title in rows:
        texts = [" / ".join(str(cells[name].get(title, "-")) for name in group) for group in columns.values()]
        adds = [cell.cli_adds for name in names if (cell := cells[name].get(title)) and cell.cli_adds is not None]
        print(f"| `{title}` | {' | '.join(texts)} | {f'{np.median(adds):.1f}' if adds else ''} |")


if __name__ == "__main__":
    typer.run(main)
