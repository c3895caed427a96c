"""The Markov chain, and paths through it, seen along pairs of principal components."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fuzzer.errors import UserError
from fuzzer.writing import write_whole

_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_ARROWS = 250
_COLOURS = ("#2563a8", "#c8372d")


def require_picture(path: Path, others: str = "") -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"Cannot write {path}. Give a name that ends in {', '.join(_SUFFIXES)} {others}instead.")


def draw_chain(cells: Any, visits: Any, transitions: Any, counts: Any, *, path: Path) -> None:
    """States that differ only along other components are drawn as one, and so are their transitions."""
    figure = _figure(cells, f"{len(cells):,} states, sized by their visits, and the commonest moves between them")
    for axes, view in _views(figure, cells):
        places, place_of = np.unique(view(cells), axis=0, return_inverse=True)
        totals = np.bincount(place_of, visits)
        axes.scatter(
            *places.T,
            2 + 2e4 / (np.ptp(places) + 1) ** 2 * np.sqrt(totals / totals.max()),
            _COLOURS[0],
            alpha=0.5,
            lw=0,
        )
        moves, move_of = np.unique(place_of[transitions], axis=0, return_inverse=True)
        flows = np.bincount(move_of, counts, len(moves)) * (moves[:, 0] != moves[:, 1])
        for move in (move for move in np.argsort(-flows)[:_MOST_ARROWS] if flows[move]):
            strength = float(np.sqrt(flows[move] / flows.max()))
            _arrow(axes, *places[moves[move]], color="#1d2329", lw=0.2 + 2 * strength, alpha=0.25 + 0.6 * strength)
    _save(figure, path)


def draw_paths(cells: Any, paths: Sequence[Any], names: Sequence[str], title: str, path: Path) -> None:
    figure = _figure(cells, f"{title}. A square is the first step, and grey dots are the training states")
    for axes, view in _views(figure, cells):
        axes.scatter(*np.unique(view(cells), axis=0).T, 14, "#ccd2d8", lw=0)
        for number, (steps, name, colour) in enumerate(zip(paths, names, _COLOURS, strict=True)):
            points = view(steps) + 0.16 * number - 0.08  # Side by side where they agree.
            axes.plot(*points.T, "o", color=colour, markersize=4, label=name.replace("$", r"\$").lstrip("_"))
            axes.plot(*points[0], "s", color=colour, markersize=9)
            for move in np.unique(np.hstack([points[:-1], points[1:]]), axis=0)[: 2 * _MOST_ARROWS]:
                _arrow(axes, move[:2], move[2:], color=colour, lw=1.2, alpha=0.8)
    figure.axes[0].legend(frameon=False)
    _save(figure, path)


def _figure(cells: Any, title: str) -> Figure:
    figure = Figure(figsize=(11 if cells.shape[1] > 2 else 8, 5.6), layout="constrained")
    figure.suptitle(title)
    return figure


def _views(figure: Figure, cells: Any) -> Iterator[tuple[Any, Any]]:
    """Axes for the first component against the second and the third, each with its way of flattening cells."""
    others = [1, 2] if cells.shape[1] > 2 else [1]
    for place, other in enumerate(others):
        axes = figure.add_subplot(1, len(others), place + 1, xlabel="component 1", ylabel=f"component {other + 1}")
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        yield axes, lambda some, other=other: np.pad(some, ((0, 0), (0, 1)))[:, [0, other]]


def _arrow(axes: Any, start: Any, end: Any, **style: Any) -> None:
    if (start != end).any():
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "connectionstyle": "arc3,rad=0.15", **style})


def _save(figure: Figure, path: Path) -> None:
    figure.savefig(buffer := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    write_whole(path, buffer.getvalue())
