"""Faults' names, and what the user has said of them."""

from pathlib import Path
from typing import Literal

import msgspec

from fuzzer.errors import UserError
from fuzzer.store.records import CRASHED, HUNG, NOT_FINITE, RAISED

FILE = "marks.json"
ERRORS = {RAISED: "raised", NOT_FINITE: "nan", CRASHED: "crashed", HUNG: "hung"}


class Mark(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    verdict: Literal["invalid", "accepted"]
    note: str = ""


Marks = dict[str, Mark]
"""By a fault's name, or by one failure's number."""


def fault_name(seed: int, outcome: int | None) -> str:
    """The original's position in the seeds, and the outcome: for a classifier, the wrong class."""
    return f"{seed}:{ERRORS.get(outcome or 0, outcome)}"


def mark_of(marks: Marks, fault: str, number: int) -> Mark | None:
    return marks.get(str(number), marks.get(fault))


def is_error(fault: str) -> bool:
    return fault.partition(":")[2] in ERRORS.values()


def read_marks(folder: Path) -> Marks:
    path = folder / FILE
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Marks) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Correct it, or remove it and mark the faults again.") from error


def encode_marks(marks: Marks) -> bytes:
    return msgspec.json.format(msgspec.json.encode(marks, order="sorted")) + b"\n"
