"""Inputs in `.npz` and `.npy` files."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuzzer.config import Config
from fuzzer.data import limits
from fuzzer.data.media import Medium
from fuzzer.data.source import Block, Source, reading
from fuzzer.errors import UserError

_MOST_BYTES_IN_MEMORY = 2**27
_SAMPLE_BYTES = 2**24


class ArraySource(Source):
    """`x`, with `y` and waveforms' `lengths` and `sample_rate` if they are there. A large `x` is mapped from disk."""

    def __init__(self, path: Path, medium: Medium, config: Config) -> None:
        super().__init__(str(path), medium)
        self._held: NDArray[Any] | None = None
        self._extras: dict[str, NDArray[Any]] = {}
        self._file = path
        self._sample_rate: int | None = None
        with reading(path, "Save plain arrays with numpy.savez(path, x=inputs, y=labels)."):
            if path.suffix.lower() == ".npz":
                self._open_archive(path)
            x = self._x()
            self._count = len(x)
            limits.require_array(math.prod(x.shape[1:]), config.size is not None)
        if not self._count:
            raise UserError(f"{path} holds no inputs. Give at least one.")
        for name, values in self._extras.items():
            if values.shape[:1] != x.shape[:1]:
                raise UserError(
                    f"{path} has {len(x)} inputs, but {name!r} has the shape {list(values.shape)}. Make them agree."
                )
        with reading(f"the inputs in {path}"):
            if self._sample_rate is not None:
                config = config.model_copy(update={"sample_rate": self._sample_rate})
            self.form = medium.form_of(np.asarray(x[: max(_SAMPLE_BYTES * len(x) // max(x.nbytes, 1), 1)]), config)

    def _open_archive(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            names = {name.lower(): name for name in arrays.files}
            if "x" not in names and len(names) != 1:
                raise ValueError(f"it has no array 'x', only {', '.join(arrays.files) or 'nothing'}")
            x = names.get("x", arrays.files[0])

            def extra(name: str) -> NDArray[Any]:
                limits.LABEL_BYTES.require(archive.getinfo(f"{name}.npy").file_size)
                return arrays[name]

            self._extras = {key: extra(names[key]) for key in ("y", "lengths") if key in names and names[key] != x}
            if "y" not in names and (others := [names[key] for key in names if key.startswith(("label", "target"))]):
                self._extras["y"] = extra(others[0])
            if "sample_rate" in names:
                self._sample_rate = int(extra(names["sample_rate"]).flat[0])
            if archive.getinfo(f"{x}.npy").file_size <= _MOST_BYTES_IN_MEMORY:
                self._held = arrays[x]
            else:
                limits.require_room_for(archive.getinfo(f"{x}.npy"), path.stat().st_size)
                self._scratch = TemporaryDirectory(prefix="tracefuzz-")
                self._file = Path(archive.extract(f"{x}.npy", self._scratch.name))

    def _x(self) -> NDArray[Any]:
        # Mapped anew for each block, so that pages already read do not stay in memory.
        return np.load(self._file, mmap_mode="r") if self._held is None else self._held

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        for start in range(0, self._count, size):
            rows = slice(start, start + size)
            x: Any = np.array(self._x()[rows])
            with reading(f"the inputs in {self.name}"):
                if "lengths" in self._extras and self.medium.name == "audio":
                    clips = (clip[None, :length] for clip, length in zip(x, self._extras["lengths"][rows], strict=True))
                    items: Any = [self.medium.from_array(clip, self.form, config)[0] for clip in clips]
                else:
                    items = self.medium.from_array(x, self.form, config)
            labels = self._extras["y"][rows].tolist() if "y" in self._extras else [None] * len(x)
            yield Block(items, labels, [None] * len(x))

    def labels(self, config: Config) -> list[Any]:
        return self._extras["y"].tolist() if "y" in self._extras else [None] * self._count


def header_of(path: Path) -> tuple[tuple[int, ...], np.dtype[Any], list[str]]:
    """The shape and type of the inputs, without reading them, and the names of the file's arrays."""
    if path.suffix.lower() == ".npy":
        x = np.load(path, mmap_mode="r")
        return x.shape, x.dtype, []
    with np.load(path) as arrays:
        names, archive = arrays.files, arrays.zip
        with archive.open(f"{next((name for name in names if name.lower() == 'x'), names[0])}.npy") as member:
            is_short = np.lib.format.read_magic(member) == (1, 0)
            shape, _, dtype = (
                np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
            )(member)
    return shape, dtype, names
