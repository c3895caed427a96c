"""Records that a finding is no fault of the model's, or is one that the user will live with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzer.errors import UserError
from fuzzer.gate.marks import FILE, Mark, Marks, encode_marks, read_marks
from fuzzer.gate.suite import open_suite, select
from fuzzer.writing import write_whole


def mark(campaign: str | Path, verdict: str, faults: Sequence[str], *, note: str = "") -> Marks:
    """`verdict` is `invalid`, `accepted`, or `open` to take a mark back. Returns all of the folder's marks."""
    folder, names = Path(campaign), [faults] if isinstance(faults, str) else list(map(str, faults))
    if verdict not in ("invalid", "accepted", "open"):
        raise UserError(f"A finding cannot be marked {verdict!r}. Choose from: invalid, accepted, open.")
    marks = read_marks(folder)
    with open_suite(folder) as suite:
        select(suite, [name for name in names if name not in marks], folder)
    chosen: Any = verdict
    marks = {name: each for name, each in marks.items() if name not in names}
    marks |= {} if verdict == "open" else dict.fromkeys(names, Mark(chosen, note))
    write_whole(folder / FILE, encode_marks(marks))
    return marks
