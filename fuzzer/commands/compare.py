"""Strategies side by side, at an equal budget."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct

from fuzzer import parts
from fuzzer.commands.check import check
from fuzzer.commands.run import run
from fuzzer.commands.status import history
from fuzzer.config import read_config
from fuzzer.errors import UserError
from fuzzer.project import Project
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import Figures, Status
from fuzzer.writing import is_occupied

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
    """The counts of `Figures`, `seconds`, each criterion and, if it found a fault, `distance` and `change`."""
    curves: list[list[Figures]]
    """Each run's figures over time."""


class Comparison(Struct):
    strategies: dict[str, Contender]
    guide: str
    picture: str | None
    criteria: list[str]
    """All that guide any of the strategies. Each is recorded in every run."""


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
    settings = _settings(project, strategies, set or {})
    if out is not None and is_occupied(Path(out)):
        raise UserError(f"{out} already exists. Give --out a new folder.")
    for name in strategies:  # Before the first of what may be hours of runs.
        try:
            check(config, set=settings[name])
        except UserError as error:
            raise UserError(f"For {name}: {error}") from error
    contenders, guides = {}, []
    with TemporaryDirectory(prefix="tracefuzz-") as scratch:
        for name in dict.fromkeys(strategies):
            measured, curves = [], []
            for seed in range(project.config.seed, project.config.seed + repeats):
                _log.info(f"Running {name} with seed {seed}...")
                folder = campaign_folder(Path(out or scratch), name, seed)
                status = run(
                    config, folder, executions=executions, time=time, workers=workers, seed=seed, set=settings[name]
                )
                measured.append(_figures(status, folder))
                curves.append(history(folder))
                guides += status.guide
            keys = dict.fromkeys(key for figures in measured for key in figures)
            spreads = {key: Spread.of([figures[key] for figures in measured if key in figures]) for key in keys}
            contenders[name] = Contender(spreads, curves)
    comparison = Comparison(
        contenders, status.guide[0], None if out is None else str(Path(out) / "curves.png"), list(dict.fromkeys(guides))
    )
    if comparison.picture is not None:
        from fuzzer.pictures.curves import draw_curves

        curves_by_name = {name: contender.curves for name, contender in contenders.items()}
        draw_curves(curves_by_name, comparison.criteria, status.budget.executions is None, Path(comparison.picture))
    return comparison


def _settings(project: Project, strategies: Sequence[str], given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each contender's settings. A name under `variants` stands for the keys listed there."""
    config = project.config
    variants = {name: {"strategy": name} | config.variants.get(name, {}) for name in strategies}
    named = (project.changed(strategy=variant["strategy"]) for variant in variants.values())
    guides = [name for each in named for name in config.guide or parts.strategy(each).guide]
    recorded = {"criteria": dict.fromkeys(guides) | config.criteria}
    return {name: {"shrink": 0, **given, "until": {}, **recorded, **variant} for name, variant in variants.items()}


def campaign_folder(out: Path, strategy: str, seed: int) -> Path:
    return out / f"{strategy.replace('/', '_').replace(':', '_')}-{seed}"


def _figures(status: Status, folder: Path) -> dict[str, float]:
    smallest: dict[tuple[int, int | None], float] = {}
    with read_campaign(folder) as campaign:
        for _, test in campaign.tests("failures"):
            fault = (test.origin, test.outcome)
            smallest[fault] = min(test.distance, smallest.get(fault, test.distance))
    counts = {
        name: getattr(status, name)
        for name in ("executions", "seconds", "faults", "natural_faults", "failures", "seeds_broken")
    }
    counts |= {} if status.change is None else {"change": status.change}
    return counts | status.coverage | ({"distance": statistics.median(smallest.values())} if smallest else {})
