"""Strategies' figures over time: the mean of their runs, in a band from the worst to the best."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fuzzer.store.records import Figures


def draw_curves(runs: Mapping[str, list[list[Figures]]], criterion: str, by_time: bool, path: Path) -> None:
    panels: dict[str, Callable[[Figures], float]] = {
        "Faults": lambda point: point.faults,
        "Faults with no chosen pixels": lambda point: point.natural_faults,
        "Failures": lambda point: point.failures,
        f"Coverage ({criterion})": lambda point: point.coverage.get(criterion, np.nan),
    }
    if all(curve[-1].natural_faults == curve[-1].faults for curves in runs.values() for curve in curves):
        del panels["Faults with no chosen pixels"]
    measure = "seconds" if by_time else "executions"
    figure = Figure(figsize=(3.4 * len(panels), 3.2), layout="constrained")
    for axes, (title, read) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name, curves in runs.items():
            grid = np.linspace(0, min(getattr(curve[-1], measure) for curve in curves), 200)
            values = np.array(
                [np.interp(grid, [getattr(p, measure) for p in curve], list(map(read, curve))) for curve in curves]
            )
            axes.plot(grid, values.mean(0), label=name)
            axes.fill_between(grid, values.min(0), values.max(0), alpha=0.2)
        axes.set(title=title, xlabel=measure, ylim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
