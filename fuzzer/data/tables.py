"""Inputs listed in a CSV file: paths, texts, or rows of features."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.config import Config, suggestion
from fuzzer.data.files import Entry, FileSource
from fuzzer.data.media import Medium
from fuzzer.data.numbers import is_number
from fuzzer.data.sheet import Row, Sheet
from fuzzer.data.source import Block, Source, in_groups, reading
from fuzzer.errors import UserError
from fuzzer.store.records import Form


def open_table(path: Path, medium: Medium, config: Config, needs_labels: bool) -> Source:
    """A label column that the configuration names must be in the seeds, but need not be in other files."""
    name = config.columns.input or medium.column
    if medium.column is None or name is None:
        label = (config.columns.label or "label").casefold()
        sheet = Sheet(
            path, lambda cells, below: label in cells or is_feature_header(cells, below), "the features' names"
        )
    else:
        sheet = Sheet(path, lambda cells, _: name.strip().casefold() in cells, f"a column {name!r}")
    labels = sheet.column(config.columns.label or "label")
    if labels is None and config.columns.label and needs_labels:
        raise UserError(
            f"{path} has no column {config.columns.label!r}. {suggestion(config.columns.label, sheet.header)}"
        )
    if labels is None and medium.column == "path":
        labels = sheet.column("text")
    if medium.column is None or name is None:
        return _Features(sheet, medium, labels, config.columns.ignore)
    inputs = sheet.column(name)
    assert inputs is not None
    if medium.column != "path":
        return _Texts(sheet, medium, labels, inputs)
    rows = list(sheet.rows())
    entries = zip(rows, _labels(sheet, rows, labels), strict=True)
    return FileSource(str(path), medium, [_entry(path, row, row.cells[inputs], label) for row, label in entries])


def is_feature_header(cells: list[str], below: list[str]) -> bool:
    """Names above numbers, as many as there are of those. A title has other names below it."""
    names = [cell for cell in cells if cell]
    numbered = names[:2] == ["0", "1"] and names[:-1] == [str(place) for place in range(len(names) - 1)]
    is_full = len(names) >= max(sum(map(bool, below)) - 1, 2) and not any(";" in name for name in names)
    return is_full and any(map(is_number, below)) and (numbered or not any(map(is_number, names)))


def _entry(sheet: Path, row: Row, cell: str, label: Any) -> Entry:
    name = cell.strip().replace("\\", "/")
    if not (sheet.parent / name).is_file():
        raise UserError(f"Line {row.line} of {sheet} names {name!r}, which is not a file. Paths start from its folder.")
    return Entry(sheet.parent / name, name, label)


def _labels(sheet: Sheet, rows: list[Row], column: int | None) -> list[Any]:
    """As text, which may be names. Only numbers with commas are read here, where the delimiter is known."""
    if column is None:
        return [None] * len(rows)
    cells = [row.cells[column].strip() or None for row in rows]
    return (sheet.numbers(rows, column) if any("," in cell for cell in cells if cell) else None) or cells


class _Rows(Source):
    def __init__(self, sheet: Sheet, medium: Medium, labels: int | None) -> None:
        super().__init__(str(sheet.path), medium)
        self._sheet, self._label_column = sheet, labels

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        # Read in large groups whatever the block size, so that a column's commas are seen often enough to tell.
        for rows in in_groups(self._sheet.rows(), max(size, 4096)):
            items, labels = self._items(rows), _labels(self._sheet, rows, self._label_column)
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                yield Block(items[part], labels[part], [None] * len(rows[part]))

    def _items(self, rows: list[Row]) -> Any:
        raise NotImplementedError


class _Texts(_Rows):
    def __init__(self, sheet: Sheet, medium: Any, labels: int | None, inputs: int) -> None:
        super().__init__(sheet, medium, labels)
        self._column, self._from_cell = inputs, medium.from_cell

    def _items(self, rows: list[Row]) -> list[str]:
        if blank := next((row for row in rows if not row.cells[self._column].strip()), None):
            raise UserError(f"Line {blank.line} of {self.name} has no {self.medium.column}. Fill it in, or remove it.")
        longest = max(rows, key=lambda row: len(row.cells[self._column]))
        with reading(f"line {longest.line} of {self.name}"):
            return [self._from_cell(row.cells[self._column]) for row in rows]


class _Features(_Rows):
    def __init__(self, sheet: Sheet, medium: Medium, labels: int | None, ignored: list[str]) -> None:
        super().__init__(sheet, medium, labels)
        # A column without a name is the row index that pandas writes, or a spreadsheet's padding.
        skipped = {labels, *map(sheet.column, ignored)}
        self._columns = [place for place, name in enumerate(sheet.header) if name and place not in skipped]
        self.form = Form(medium.name, features=tuple(sheet.header[place] for place in self._columns))
        self.is_named_table = True

    def _items(self, rows: list[Row]) -> Any:
        columns = []
        for place in self._columns:
            values = self._sheet.numbers(rows, place)
            if values is None or None in values:
                row = next((row for row in rows if not is_number(row.cells[place])), rows[0])
                raise UserError(
                    f"Line {row.line} of {self.name} has {row.cells[place]!r} in the column "
                    f"{self._sheet.header[place]!r}, and features must be numbers, all written alike. Correct it, "
                    "or name the column under 'columns.label' or 'columns.ignore'. Give a category as its number. "
                    "For text, use 'kind: text' and name its column as 'columns.input'."
                )
            columns.append(values)
        return np.ascontiguousarray(np.array(columns, np.float32).T)
