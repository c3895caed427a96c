"""Picks the reader for what `seeds` or `train` names."""

from fuzzer.data.arrays import ArraySource
from fuzzer.data.media import Medium
from fuzzer.data.source import Source
from fuzzer.errors import UserError
from fuzzer.project import Project


def open_source(project: Project, key: str, medium: Medium) -> Source:
    path = project.path(getattr(project.config, key))
    if not path.exists():
        raise UserError(f"'{key}' names {path}, which does not exist. Paths start from the configuration.")
    if path.suffix.lower() in (".npz", ".npy"):
        return ArraySource(path, medium, project.config)
    raise UserError(f"'{key}' names {path}. It must be an .npz or .npy file.")
