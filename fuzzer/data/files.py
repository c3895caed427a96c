"""Inputs that are a file each."""

import hashlib
import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fuzzer.config import Config
from fuzzer.data.media import Medium
from fuzzer.data.source import Block, Source, in_groups, reading
from fuzzer.errors import UserError

_log = logging.getLogger("tracefuzz")
_ADVICE = "Repair the file, or remove it."


class Entry(NamedTuple):
    path: Path
    name: str
    label: str | float | None


class FileSource(Source):
    def __init__(self, name: str, medium: Medium, entries: list[Entry]) -> None:
        super().__init__(name, medium)
        self._entries = entries

    def files(self) -> Iterable[Path]:
        return (entry.path for entry in self._entries)

    def labels(self, config: Config) -> list[str | float | None]:
        return [entry.label for entry in self._entries]

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        for group in in_groups(self._entries, size):
            items = []
            for entry in group:
                with reading(entry.path, _ADVICE):
                    items.append(self.medium.decode(entry.path, config))
            yield Block(items, [entry.label for entry in group], [entry.name for entry in group])

    def fingerprint(self, config: Config) -> str:
        """Of the files' bytes, which is much quicker than decoding them."""
        digest = hashlib.sha256()
        for entry in self._entries:
            with reading(entry.path, _ADVICE), entry.path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest() + repr(entry.label).encode())
        return digest.hexdigest()


def visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def open_folder(folder: Path, medium: Medium) -> FileSource:
    """Files in a subfolder have its name as their label."""
    visible = list(visible_files(folder))
    files = [path for path in visible if path.suffix.lower() in medium.suffixes]
    if 0 < len(files) < len(visible):
        others = sorted({path.suffix.lower() or path.name for path in visible} - set(medium.suffixes))
        _log.warning(f"Passing over {len(visible) - len(files)} of the files in {folder}: {', '.join(others[:5])}.")
    if not files:
        wanted = f"{', '.join(medium.suffixes)} files" if medium.suffixes else "inputs"
        raise UserError(f"{folder} holds no {wanted}. Check the path and 'kind', or name a CSV or .npz file.")
    # macOS spells accents in its own way; the order and the labels must not depend on that.
    named = sorted((unicodedata.normalize("NFC", path.relative_to(folder).as_posix()), path) for path in files)
    entries = [Entry(path, name, name.partition("/")[0] if "/" in name else None) for name, path in named]
    loose = [entry for entry in entries if entry.label is None]
    if loose and len(loose) < len(entries):
        raise UserError(
            f"{loose[0].path} lies beside the class folders, so it has no label. Move it into one, or out of {folder}."
        )
    return FileSource(str(folder), medium, entries)
