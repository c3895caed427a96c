"""CSV files as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fuzzer.data import limits
from fuzzer.data.numbers import evident_mark, parse_numbers
from fuzzer.errors import UserError

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet:
    """Finds the header row and the delimiter, and then streams the rows below."""

    def __init__(self, path: Path, is_header: Callable[[list[str], list[str]], bool], wanted: str) -> None:
        """`is_header` gets a row's cells in lower case, and those of the next; `wanted` says what it looks for."""
        self.path = path
        csv.field_size_limit(limits.LINE.most)
        with self._open() as file:
            lines = list(islice(file, _MOST_TITLE_LINES))
        for skipped, line in enumerate(lines):
            below = next((later for later in lines[skipped + 1 :] if later.strip(f" \r\n{_DELIMITERS}")), "")
            splits = {mark: _cells(line, mark) for mark in _DELIMITERS}
            fitting = [mark for mark in _DELIMITERS if is_header(_cells(line.casefold(), mark), _cells(below, mark))]
            if fitting:
                self.delimiter = max(fitting, key=lambda mark: len(splits[mark]))
                self.header, self._skipped = splits[self.delimiter], skipped + 1
                return
        start = next((line.strip()[:80] for line in lines if line.strip()), "")
        raise UserError(
            f"{path} has no header row with {wanted}; it starts with {start!r}. "
            "Add one, or name that column as 'columns.input'."
        )

    def column(self, name: str) -> int | None:
        places = [place for place, cell in enumerate(self.header) if cell.casefold() == name.strip().casefold()]
        if len(places) > 1:
            raise UserError(f"{self.path} has {len(places)} columns named {name!r}. Rename all but one.")
        return places[0] if places else None

    def rows(self) -> Iterator[Row]:
        """Without blank ones, and each as wide as the header."""
        width = len(self.header)
        named = max(place for place, cell in enumerate(self.header) if cell) + 1
        with self._open() as file:
            reader: Any = csv.reader(islice(file, self._skipped, None), delimiter=self.delimiter, strict=True)
            line = self._skipped + 1
            try:
                for cells in reader:
                    if any(cell.strip() for cell in cells):
                        if len(cells) < named or any(cell.strip() for cell in cells[width:]):
                            raise csv.Error(f"it has {len(cells)} cells, and the header has {named}")
                        yield Row(line, cells + [""] * (width - len(cells)))
                    line = self._skipped + reader.line_num + 1
            except csv.Error as error:
                raise UserError(
                    f"Cannot read line {line} of {self.path}: {error}. "
                    f'Put a cell that holds {self.delimiter!r} or a quote in "quotes", and double the quotes inside it.'
                ) from error

    def numbers(self, rows: list[Row], column: int) -> list[float | None] | None:
        """A column's values, with None for blank cells; None if it is not all numbers."""

        def usual_mark(doubtful: str) -> str | None:
            """The rest of the file's. Failing that, semicolons go with decimal commas, and commas with points."""
            expected = "," if self.delimiter == ";" else "."
            evident = evident_mark(cell for row in rows for cell in row.cells)
            return evident or (expected if expected in doubtful else None)

        filled = [row.cells[column] for row in rows if row.cells[column].strip()]
        try:
            values = parse_numbers(filled, usual_mark)
        except ValueError as error:
            raise UserError(f"In the column {self.header[column]!r} of {self.path}, {error}.") from error
        remaining = iter(values or ())
        return None if values is None else [next(remaining) if row.cells[column].strip() else None for row in rows]

    @contextmanager
    def _open(self) -> Iterator[Iterator[str]]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield limits.lines_of(file)
        except UnicodeDecodeError as error:
            raise UserError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        except limits.TooLarge as error:
            raise UserError(f"Cannot use {self.path}: {error}.") from error
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}.") from error


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
    )
    return f"'{value}" if is_formula else value
