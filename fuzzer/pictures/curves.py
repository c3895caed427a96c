"""Strategies' figures over time: the mean of their runs, in a band from the worst to the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fuzzer.store.records import Figures

_MOST_COLUMNS = 5


def draw_curves(runs: Mapping[str, list[list[Figures]]], criteria: Sequence[str], by_time: bool, path: Path) -> None:
    panels: dict[str, Callable[[Figures], float]] = {
        "Faults": lambda point: point.faults,
        "Faults with no chosen pixels": lambda point: point.natural_faults,
        "Failures": lambda point: point.failures,
        **{f"Coverage ({name})": partial(_coverage, name) for name in criteria},
        "Median distance from the original": lambda point: np.nan if point.change is None else point.change,
    }
    if all(curve[-1].natural_faults == curve[-1].faults for curves in runs.values() for curve in curves):
        del panels["Faults with no chosen pixels"]
    measure = "seconds" if by_time else "executions"
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = Figure(figsize=(3.4 * columns, 3.2 * rows), layout="constrained")
    for place, (title, read) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        for name, curves in runs.items():
            grid = np.linspace(0, min(getattr(curve[-1], measure) for curve in curves), 200)
            values = np.array(
                [np.interp(grid, [getattr(p, measure) for p in curve], list(map(read, curve))) for curve in curves]
            )
            axes.plot(grid, values.mean(0), label=name.replace("$", r"\$"))
            axes.fill_between(grid, values.min(0), values.max(0), alpha=0.2)
        axes.set(title=title, xlabel=measure, ylim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def _coverage(criterion: str, point: Figures) -> float:
    return point.coverage.get(criterion, np.nan)
