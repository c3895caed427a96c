"""The report's charts, each a picture with its own caption."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from fuzzer.data.source import reading
from fuzzer.pictures.states import draw_states
from fuzzer.reporting.digest import Digest
from fuzzer.reporting.exhibits import data_url

BLUE, RED = "#2563a8", "#c8372d"
_MOST_PARTINGS = 5000


class Chart(NamedTuple):
    title: str
    caption: str
    url: str


def charts(digest: Digest) -> Iterator[Chart]:
    status, executions = digest.status, [point.executions for point in digest.history]

    axes = _axes("executions")
    axes.plot(executions, [point.faults for point in digest.history], color=RED, label="all")
    if status.natural_faults < status.faults:
        axes.plot(executions, [point.natural_faults for point in digest.history], color=BLUE, label="natural")
        axes.legend(frameon=False)
    yield _chart(axes, "Faults over time", "A curve that still rises says that there are more to find.")

    axes = _axes("executions")
    for name in status.coverage:
        width = 2.2 if name in status.guide else 1
        axes.plot(executions, [point.coverage[name] for point in digest.history], label=name.replace("$", ""), lw=width)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    yield _chart(axes, "Coverage over time", "That of the queue. The thick lines guided the search.")

    with reading("the campaign's profile", "Restore the campaign from a copy."):
        cells = safetensors.numpy.load(digest.reader.profile())["cells"]
    is_covered = np.isin(np.arange(len(cells)), list(digest.covered_states))
    figure = Figure(figsize=(4.8, 3.0), layout="constrained")
    draw_states(figure, cells, is_covered)
    caption = (
        f"{is_covered.sum():,} of the {len(cells):,} states that training visits are covered (blue); the others are "
        "orange. Each panel is one slice along the third principal component."
    )
    yield _chart(figure.axes[0], "Abstract states", caption, is_plot=False)

    some = digest.faults[:: len(digest.faults) // _MOST_PARTINGS + 1]
    if steps := [step for fault in some if (step := digest.parting(fault.test))]:
        axes = _axes("step")
        axes.hist(steps, np.linspace(0.5, max(steps) + 0.5, min(max(steps), 60) + 1), color=RED)
        yield _chart(
            axes, "Where traces part", "Faults by the first step at which the failure leaves its original's cells."
        )

    if digest.radius_curve is not None:
        axes = _axes("distance")
        axes.plot(*digest.radius_curve, color=RED)
        axes.fill_between(*digest.radius_curve, color=RED, alpha=0.15)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        yield _chart(axes, "Radius curve", "The share of all mutants that failed within each distance.")

    for name, hits in digest.hits.items():
        axes, count = _axes("step of the window"), digest.manifest.weights[name].shape[0]
        axes.stairs([hits[step] for step in range(count)], np.arange(count + 1) - 0.5, fill=True, color=BLUE)
        yield _chart(
            axes, f"{name.upper()} by step", "Stored tests, passing or failing, that meet each step's condition."
        )


def _axes(label: str) -> Any:
    axes = Figure(figsize=(4.8, 3.0), layout="constrained").add_subplot(xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    if label == "executions":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif label != "distance":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def _chart(axes: Any, title: str, caption: str, is_plot: bool = True) -> Chart:
    if is_plot:
        axes.set_ylim(bottom=0)
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="png", dpi=150)
    return Chart(title, caption, data_url("image/png", buffer.getvalue()))
