"""Texts or rows in a folder that tracefuzz wrote. Its `index.jsonl` is exact, where `index.csv` is for spreadsheets."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from fuzzer.config import Config
from fuzzer.data.media import Medium
from fuzzer.data.source import Block, Source, in_groups, reading
from fuzzer.store.records import Form

FILE = "index.jsonl"


def read_index(folder: Path) -> list[dict[str, Any]]:
    with reading(folder / FILE, "Export it again."):
        lines = (folder / FILE).read_text("utf-8-sig").split("\n")
        return [msgspec.json.decode(line, type=dict[str, Any]) for line in lines if line.strip()]


class IndexSource(Source):
    def __init__(self, folder: Path, medium: Medium) -> None:
        super().__init__(str(folder), medium)
        self._folder, self._rows = folder, read_index(folder)
        if medium.column is None and self._rows:
            self.form = Form(
                medium.name, features=tuple(takewhile(lambda key: key not in ("seed", "label"), self._rows[0]))
            )

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        for rows in in_groups(self._rows, size):
            with reading(self._folder / FILE, "Check 'kind'."):
                items = [self.medium.read_back(row, self._folder, self.form, None) for row in rows]
            yield Block(items, [row.get("label") for row in rows], [None] * len(rows))
