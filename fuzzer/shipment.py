"""A project's files, packed to be unpacked on another machine with their relative places intact."""

import hashlib
import os
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fuzzer.errors import UserError
from fuzzer.project import HOME_LINK, Project
from fuzzer.store.campaign import has_store

_MOST_FILES, _MOST_BYTES = 200_000, 50 * 2**30


def campaigns_home() -> Path:
    """Where a cluster's node keeps campaigns that were started from elsewhere, and copies of projects."""
    return Path(os.environ.get("TRACEFUZZ_HOME", "~/tracefuzz-campaigns")).expanduser()


def hosted_folder(campaign: str | Path) -> Path:
    return campaigns_home() / Path(campaign).expanduser()


class Shipment:
    def __init__(self, project: Project, with_data: bool) -> None:
        """`with_data` sends the seeds and the training data too, even from outside the project's folder."""
        self.project, self._with_data = project, with_data
        self.base = project.mirror or Path("/")
        """What a copy's top folder stands for."""
        self._scratch: TemporaryDirectory[str] | None = None

    @cached_property
    def files(self) -> list[Path]:
        found: set[Path] = set()
        size = 0
        with _reading_files():
            for file in (file for file in self._wanted() if file not in found and file.is_relative_to(self.base)):
                found.add(file)
                size += file.stat().st_size
                if len(found) > _MOST_FILES or size > _MOST_BYTES:
                    raise UserError(
                        f"The project in {self.project.root} has over {_MOST_FILES:,} files or {_MOST_BYTES >> 30} "
                        "GiB, which is too much to send. Name what it can do without, as in 'ship: {exclude: [data]}'."
                    )
        return sorted(found)

    def _wanted(self) -> Iterator[Path]:
        project, config, root = self.project, self.project.config, _normal(self.project.root)
        data = {_normal(project.path(name)) for name in (config.seeds, config.train) if name}
        named = {_normal(project.path(name)) for name in _named_files(config.model_dump()) if "\0" not in name}
        named = {path for path in named - data if os.path.isfile(path)}  # noqa: PTH113 (a text may be too long for a name)
        for name in config.ship.include:
            if not project.path(name).exists():
                raise UserError(f"'ship.include' names {project.path(name)}, which does not exist.")
        extras = [*config.ship.include, *(config.mutation.get(key) for key in ("synonyms", "noise_clips"))]
        places = [root, *named, *(_normal(project.path(name)) for name in extras if name)]
        unwanted = {_normal(project.path(name)) for name in config.ship.exclude}
        if self._with_data:
            places += [*data, *_listed_files(project)]
        else:
            # A file of data stays in, because loading a model may read it, as for a vocabulary.
            unwanted |= {path for path in data if path.is_dir()} - {root}
        for place in places:
            yield from _walk(place, unwanted)
        # Code from outside the project's folder brings what it may import, and none of the other files around it.
        for folder in {path.parent for path in named if path.suffix == ".py" and not path.is_relative_to(root)}:
            packages = (mark.parent for mark in folder.glob("*/__init__.py"))
            beside = (file for place in (*folder.glob("*.py"), *packages) for file in _walk(place, unwanted))
            yield from (file for file in beside if file.suffix == ".py")

    @cached_property
    def name(self) -> str:
        """It changes with any file, so a node that has this name has these files."""
        with _reading_files():
            facts = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in self.files]
        return hashlib.sha256(repr((facts, self.project.root)).encode()).hexdigest()[:16]

    @cached_property
    def archive(self) -> Path:
        """Packed once, so that every node gets the same files however late it joins."""
        self._scratch = TemporaryDirectory(prefix="tracefuzz-")
        archive = Path(self._scratch.name) / "files.tar"
        with _reading_files(), tarfile.open(archive, "w", dereference=True) as tar:
            for file in self.files:
                tar.add(file, str(file.relative_to(self.base)))
            for folder in (self.project.root, self.project.workdir):
                if _normal(folder).is_relative_to(self.base) and folder.is_dir():
                    tar.add(folder, str(_normal(folder).relative_to(self.base)), recursive=False)
            link = tarfile.TarInfo(HOME_LINK)
            home = (self.base / HOME_LINK).readlink() if self.project.mirror else Path.home().relative_to("/")
            link.type, link.linkname = tarfile.SYMTYPE, str(home)
            tar.addfile(link)
        return archive

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()

    def project_in(self, copy: Path) -> Project:
        places = (_normal(folder) for folder in (self.project.root, self.project.workdir))
        root, workdir = (copy / at.relative_to(self.base) if at.is_relative_to(self.base) else at for at in places)
        return Project(self.project.config, root, workdir)

    def kept_here(self) -> Project:
        """The project in a lasting copy on this machine."""
        with closing(self):
            return self.project_in(find_copy(self.name) or unpack(self.archive, self.name))


def find_copy(name: str) -> Path | None:
    return _place_of(name) if _place_of(name).is_dir() else None


def unpack(archive: Path, name: str) -> Path:
    """The copy appears whole or not at all."""
    copy = _place_of(name)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=copy.parent) as scratch:
        shutil.unpack_archive(archive, Path(scratch) / name, "tar", filter="data")
        try:
            (Path(scratch) / name).rename(copy)
        except OSError:  # Another campaign may have sent the same files meanwhile.
            if not copy.is_dir():
                raise
    return copy


@contextmanager
def _reading_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot pack the project's files: {error}. Name that under 'ship.exclude'.") from error


def _place_of(name: str) -> Path:
    return campaigns_home() / ".projects" / name


def _normal(path: Path) -> Path:
    """Without `..`, and with links left as they are, so that the copy is found under the same names."""
    return Path(os.path.normpath(path.absolute()))


def _named_files(settings: Any) -> Iterator[str]:
    """Every text in the configuration, with `file.py:name` cut to its file."""
    if isinstance(settings, str):
        yield settings.rpartition(":")[0] if ".py:" in settings else settings
    elif isinstance(settings, dict | list | tuple):
        for part in [*settings, *settings.values()] if isinstance(settings, dict) else settings:
            yield from _named_files(part)


def _listed_files(project: Project) -> Iterable[Path]:
    """Those that a CSV file of seeds or training data lists."""
    from fuzzer import parts
    from fuzzer.data import sheet
    from fuzzer.data.media import MEDIA
    from fuzzer.data.opening import open_source

    for key, name in (("seeds", project.config.seeds), ("train", project.config.train)):
        if name and project.path(name).suffix.lower() in sheet.SUFFIXES and project.path(name).is_file():
            yield from map(_normal, open_source(project, key, name, MEDIA[parts.kind_class(project).medium]).files())


def _walk(path: Path, unwanted: set[Path]) -> Iterator[Path]:
    if path in unwanted:
        return
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in path.iterdir():
            is_tooling = entry.name.startswith(".") or entry.name in ("__pycache__", "node_modules")
            is_environment = any((entry / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
            leads_back = entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())
            if not (is_tooling or is_environment or leads_back or has_store(entry)):
                yield from _walk(entry, unwanted)
