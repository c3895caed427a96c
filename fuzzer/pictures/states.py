"""The abstract states as a map."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

_MOST_SLICES, _MOST_CELLS = 12, 100


def draw_states(figure: Figure, cells: NDArray[np.int64], is_covered: NDArray[np.bool_]) -> None:
    """The first two components, in slices along the third. Where states share a place, the colours mix."""
    cells = np.pad(cells[:, :3], ((0, 0), (0, max(3 - cells.shape[1], 0))))
    bins = np.minimum(cells.max(0) + 1, (_MOST_CELLS, _MOST_CELLS, _MOST_SLICES))
    limits = [(0, top + 1) for top in cells.max(0)]
    states, covered = (np.histogramdd(cells, bins, limits, weights=weights)[0] for weights in (None, is_covered))
    shares = np.ma.masked_where(states == 0, covered / np.maximum(states, 1))
    colours = LinearSegmentedColormap.from_list("", ["#f08c1e", "#2563a8"]).with_extremes(bad="#f1f3f5")
    columns = math.ceil(math.sqrt(1.5 * bins[2])) if bins[2] > 1 else 1
    for place in range(bins[2]):
        axes = figure.add_subplot(math.ceil(bins[2] / columns), columns, place + 1)
        axes.imshow(shares[:, :, place].T, colours, vmin=0, vmax=1, origin="lower")
        axes.set_axis_off()
