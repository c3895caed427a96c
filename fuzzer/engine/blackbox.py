"""A file that holds the recipes which a worker is running, so that they outlive a crash of its process."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_HEADER = 16

Suspects = tuple[NDArray[np.int64], NDArray[np.float32]]
"""Origins and parameters."""


class BlackBox:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=0)

    def hold(self, origins: NDArray[np.int64], parameters: NDArray[np.float32]) -> None:
        self.clear()
        # Never synced: the system's cache is enough, for a node that dies takes the question with it.
        os.pwritev(self._file.fileno(), [origins.data, np.ascontiguousarray(parameters).data], _HEADER)
        os.pwrite(self._file.fileno(), np.array(parameters.shape, np.int64).data, 0)

    def clear(self) -> None:
        os.pwrite(self._file.fileno(), bytes(_HEADER), 0)


def read_black_box(path: Path) -> Suspects | None:
    data = path.read_bytes() if path.exists() else b""
    rows, width = np.frombuffer(data.ljust(_HEADER, b"\0"), np.int64, 2)
    if not rows:
        return None
    parameters = np.frombuffer(data, np.float32, rows * width, _HEADER + 8 * rows)
    return np.frombuffer(data, np.int64, rows, _HEADER), parameters.reshape(rows, width)
