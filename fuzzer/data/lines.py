"""Texts or molecules, one to a line."""

from collections.abc import Iterator
from pathlib import Path

from fuzzer.config import Config
from fuzzer.data import limits
from fuzzer.data.media.text import TextMedium
from fuzzer.data.source import Block, Source, in_groups, reading


class LineSource(Source):
    def __init__(self, path: Path, medium: TextMedium) -> None:
        super().__init__(str(path), medium)
        self._path, self._from_cell = path, medium.from_cell

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        with reading(self._path), self._path.open(encoding="utf-8-sig") as file:
            for lines in in_groups(filter(str.strip, limits.lines_of(file)), size):
                yield Block(
                    [self._from_cell(line.rstrip("\n")) for line in lines], [None] * len(lines), [None] * len(lines)
                )
