"""Numbers as spreadsheets in different countries write them."""

import re
from collections.abc import Sequence

_POINT = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?([eE][+-]?\d+)?")
_COMMA = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?")


def parse_numbers(cells: Sequence[str], prefer_comma: bool = False) -> list[float] | None:
    """A column's values, or None if it is not all numbers. Raises ValueError if it could be read two ways."""
    cells = [
        re.sub(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3})", "", cell.strip()).replace("\u2212", "-") for cell in cells
    ]
    if not all(re.match(r"[+-]?[.,]?\d", cell) for cell in cells):
        return None
    by_point, by_comma = (all(map(style.fullmatch, cells)) for style in (_POINT, _COMMA))
    doubtful = next((cell for cell in cells if "," in cell), None)
    if by_point and by_comma and doubtful is not None and not prefer_comma:
        raise ValueError(f"the comma in {doubtful!r} could mark decimals or thousands. Write numbers as 1234.5")
    if by_comma and (doubtful is not None or not by_point):
        return [float(cell.replace(".", "").replace(",", ".")) for cell in cells]
    return [float(cell.replace(",", "")) for cell in cells] if by_point else None
