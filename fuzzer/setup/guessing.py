"""What a model file and a set of seeds suggest for a configuration."""

from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fuzzer.data import sheet
from fuzzer.data.arrays import header_of
from fuzzer.data.files import visible_files
from fuzzer.data.media import MEDIA
from fuzzer.data.opening import ARRAY_SUFFIXES
from fuzzer.data.source import reading
from fuzzer.data.tables import is_feature_header
from fuzzer.errors import UserError

_USUAL_INPUTS = {
    "path": ("path", "file", "filename", "file_name", "filepath", "image", "audio", "video"),
    "smiles": ("smiles", "canonical_smiles"),
    "text": ("text", "sentence", "review", "comment", "tweet"),
}
_USUAL_LABELS = ("label", "labels", "target", "class", "y", "transcript", "transcription", "sentiment", "category")
_KIND_OF_SUFFIX = {suffix: medium.name for medium in reversed(MEDIA.values()) for suffix in medium.suffixes}
_FILES_LOOKED_AT = 2000
# Longer rows of numbers are taken for waveforms.
_MOST_FEATURES = 2000
# Tall, narrow arrays of floats are taken for series.
_MOST_CHANNELS = 24
_FEWEST_WORDS = 3


def index_of(folder: Path) -> Path:
    """The folder's one CSV file, if it lists the folder's files or is all there is; otherwise the folder."""
    tables = [path for path in folder.iterdir() if path.suffix.lower() in sheet.SUFFIXES and path.name[0] != "."]
    if len(tables) != 1:
        return folder
    try:
        is_index = _input_column(_sheet(tables[0]))[0] == "path"
    except UserError:
        return folder
    return (
        tables[0]
        if is_index or _kind_of_files(list(islice(visible_files(folder), _FILES_LOOKED_AT))) is None
        else folder
    )


def guess_from_seeds(path: Path) -> dict[str, Any]:
    """`kind`, if it is evident, and `columns`, if they have other names than the usual ones."""
    if path.is_dir():
        return {"kind": _kind_of_files(list(islice(visible_files(path), _FILES_LOOKED_AT)))}
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return {"kind": _kind_of_array(path)}
    if path.suffix.lower() not in sheet.SUFFIXES:
        return {"kind": _kind_of_files([path])}
    table = _sheet(path)
    role, name = _input_column(table)
    kind: str | None = role or "tabular"
    if role == "path":
        kind = _kind_of_files([Path(row.cells[table.column(name) or 0].strip()) for row in islice(table.rows(), 100)])
    label = next((label for label in _USUAL_LABELS if table.column(label) is not None), "label")
    columns = {"input": name} if role and name != role else {}
    return {
        "kind": kind,
        "columns": columns | ({"label": label} if label != "label" else {}),
        "header": table.header,
        "input": name,
    }


def _sheet(path: Path) -> sheet.Sheet:
    usual = {name for names in _USUAL_INPUTS.values() for name in names}
    try:
        return sheet.Sheet(path, lambda cells, _: bool(usual & set(cells)), "an input column")
    except UserError:
        return sheet.Sheet(
            path,
            lambda cells, below: is_feature_header(cells, below) or bool(set(cells) & set(_USUAL_LABELS)),
            "a column 'path', 'text' or 'smiles', or features' names",
        )


def _input_column(table: sheet.Sheet) -> tuple[str | None, str]:
    found = ((role, name) for role, names in _USUAL_INPUTS.items() for name in names if table.column(name) is not None)
    return next(found, None) or _wordiest_column(table)


def _wordiest_column(table: sheet.Sheet) -> tuple[str | None, str]:
    columns = zip(*(row.cells for row in islice(table.rows(), 100)), strict=False)
    words = (fmean(sum(map(str.isalpha, cell.split())) for cell in cells) for cells in columns)
    most, name = max(zip(words, table.header, strict=False), default=(0, ""))
    return ("text", name) if most >= _FEWEST_WORDS else (None, "")


def _kind_of_files(paths: list[Path]) -> str | None:
    kinds = Counter(_KIND_OF_SUFFIX[path.suffix.lower()] for path in paths if path.suffix.lower() in _KIND_OF_SUFFIX)
    # Text files beside pictures or recordings are notes about them.
    return max(kinds, key=lambda kind: (kind != "text", kinds[kind]), default=None)


def _kind_of_array(path: Path) -> str | None:
    with reading(path):
        shape, dtype, names = header_of(path)
    if "sample_rate" in names:
        return "audio"
    if dtype.kind == "U":
        return "text"
    if len(shape) == 2:
        return "audio" if dtype == np.int16 or shape[1] > _MOST_FEATURES else "tabular"
    if len(shape) == 3 and dtype.kind == "f" and shape[2] <= min(_MOST_CHANNELS, shape[1] / 2):
        return "tabular"
    return {3: "image", 4: "image", 5: "video"}.get(len(shape))
