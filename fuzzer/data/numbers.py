"""Numbers as spreadsheets in different countries write them."""

import re
from collections.abc import Callable, Iterable, Sequence

# By decimal mark; the other mark may separate thousands.
_STYLES = {
    ".": re.compile(r"[+-]?(?=\.?\d)(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?=,?\d)(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?"),
}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3})")


def _plain(cell: str) -> str:
    return _SPACED_THOUSANDS.sub("", cell.strip()).replace("\u2212", "-")


def is_number(cell: str) -> bool:
    return any(style.fullmatch(_plain(cell)) for style in _STYLES.values())


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells can be read with one of them only, and none with the other only."""
    fits = ([mark for mark, style in _STYLES.items() if style.fullmatch(cell)] for cell in map(_plain, cells))
    marks = {marks[0] for marks in fits if len(marks) == 1}
    return marks.pop() if len(marks) == 1 else None


def parse_numbers(cells: Sequence[str], usual_mark: Callable[[str], str | None] | None = None) -> list[float] | None:
    """A column's values, or None if it is not all numbers.

    Where it could be read two ways, `usual_mark` is given such a cell and may tell which. If not, that is a ValueError.
    """
    cells = [_plain(cell) for cell in cells]
    marks = [mark for mark, style in _STYLES.items() if all(map(style.fullmatch, cells))]
    if not marks:
        return None
    mark: str | None = marks[0]
    if len(marks) > 1 and (doubtful := next((cell for cell in cells if "." in cell or "," in cell), None)):
        mark = usual_mark(doubtful) if usual_mark else "." if "." in doubtful else None
        if mark is None:
            raise ValueError(f"the mark in {doubtful!r} could separate decimals or thousands. Write numbers as 1234.5")
    return [float(cell.replace("," if mark == "." else ".", "").replace(",", ".")) for cell in cells]
