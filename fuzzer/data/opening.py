"""Picks the reader for what `seeds` or `train` names."""

import re

from fuzzer.data import indexed, sheet
from fuzzer.data.arrays import ArraySource
from fuzzer.data.datasets import DatasetSource
from fuzzer.data.files import Entry, FileSource, open_folder
from fuzzer.data.lines import LineSource
from fuzzer.data.media import Medium
from fuzzer.data.media.text import TextMedium
from fuzzer.data.source import Source
from fuzzer.data.tables import open_table
from fuzzer.errors import UserError
from fuzzer.project import Project

ARRAY_SUFFIXES = (".npz", ".npy")


def names_a_function(name: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", name) is not None


def open_source(project: Project, key: str, name: str, medium: Medium) -> Source:
    path = project.path(name)
    suffix = path.suffix.lower()
    if not path.exists():
        if names_a_function(name):
            return DatasetSource(project, key, name, medium)
        raise UserError(f"'{key}' names {path}, which does not exist. Paths start from the configuration.")
    if medium.column != "path" and (path / indexed.FILE).is_file():
        return indexed.IndexSource(path, medium)
    if path.is_dir():
        return open_folder(path, medium)
    if suffix in ARRAY_SUFFIXES:
        return ArraySource(path, medium, project.config)
    if suffix in sheet.SUFFIXES:
        return open_table(path, medium, project.config, needs_labels=key == "seeds")
    if suffix in medium.suffixes:
        if isinstance(medium, TextMedium):
            return LineSource(path, medium)
        return FileSource(str(path), medium, [Entry(path, path.name, None)])
    raise UserError(f"'{key}' names {path}. It must be a folder, an .npz, .npy or CSV file, or file.py:function.")
