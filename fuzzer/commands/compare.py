"""Strategies side by side, at an equal budget."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct

from fuzzer import parts
from fuzzer.commands.folders import is_occupied
from fuzzer.commands.run import run
from fuzzer.commands.status import history
from fuzzer.config import read_config
from fuzzer.errors import UserError
from fuzzer.project import Project
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import Figures, Status

_log = logging.getLogger("tracefuzz")


class Spread(Struct):
    mean: float
    deviation: float
    runs: list[float]

    @classmethod
    def of(cls, runs: list[float]) -> "Spread":
        return cls(statistics.fmean(runs), statistics.stdev(runs) if len(runs) > 1 else 0.0, runs)


class Contender(Struct):
    figures: dict[str, Spread]
    """`executions`, `faults`, `natural_faults`, `failures`, each criterion and, if it found a fault, `distance`."""
    curves: list[list[Figures]]
    """Each run's figures over time."""


class Comparison(Struct):
    strategies: dict[str, Contender]
    guide: str
    picture: str | None


def compare(
    config: str | Path | Mapping[str, Any],
    strategies: Sequence[str],
    *,
    executions: int | None = None,
    time: float | str | None = None,
    repeats: int = 3,
    workers: int = 0,
    out: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
) -> Comparison:
    """Runs each strategy `repeats` times, with the random seeds from the configuration's `seed` upwards.

    The new folder `out` keeps every campaign, as `STRATEGY-SEED`, and a picture of the curves.
    """
    project = Project(*read_config(config, set or {}))
    if not strategies or repeats < 1:
        raise UserError("Give at least one strategy, and --repeats of at least 1.")
    for name in strategies:  # Before the first of what may be hours of runs.
        parts.strategy(project.changed(strategy=name))
    if out is not None and is_occupied(Path(out)):
        raise UserError(f"{out} already exists. Give --out a new folder.")
    contenders = {}
    with TemporaryDirectory(prefix="tracefuzz-") as scratch:
        for name in dict.fromkeys(strategies):
            measured, curves = [], []
            for seed in range(project.config.seed, project.config.seed + repeats):
                _log.info(f"Running {name} with seed {seed}...")
                folder = campaign_folder(Path(out or scratch), name, seed)
                status = run(
                    config, folder, executions=executions, time=time, workers=workers, seed=seed, strategy=name, set=set
                )
                measured.append(_figures(status, folder))
                curves.append(history(folder))
            keys = dict.fromkeys(key for figures in measured for key in figures)
            spreads = {key: Spread.of([figures[key] for figures in measured if key in figures]) for key in keys}
            contenders[name] = Contender(spreads, curves)
    comparison = Comparison(contenders, status.guide[0], None if out is None else str(Path(out) / "curves.png"))
    if comparison.picture is not None:
        from fuzzer.pictures.curves import draw_curves

        curves_by_name = {name: contender.curves for name, contender in contenders.items()}
        draw_curves(curves_by_name, comparison.guide, status.budget.executions is None, Path(comparison.picture))
    return comparison


def campaign_folder(out: Path, strategy: str, seed: int) -> Path:
    return out / f"{strategy.replace('/', '_').replace(':', '_')}-{seed}"


def _figures(status: Status, folder: Path) -> dict[str, float]:
    smallest: dict[tuple[int, int | None], float] = {}
    with read_campaign(folder) as campaign:
        for _, test in campaign.tests("failures"):
            fault = (test.origin, test.outcome)
            smallest[fault] = min(test.distance, smallest.get(fault, test.distance))
    counts = {name: getattr(status, name) for name in ("executions", "faults", "natural_faults", "failures")}
    return counts | status.coverage | ({"distance": statistics.median(smallest.values())} if smallest else {})
