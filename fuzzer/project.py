"""A configuration together with the user's files and code that it names."""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from fuzzer.config import Config, suggestion, validate
from fuzzer.errors import UserError, explain
from fuzzer.store.records import Manifest

HOME_LINK = ".tracefuzz-home"


@dataclass(frozen=True)
class Project:
    config: Config
    root: Path
    """Where the configuration's paths start."""
    workdir: Path = field(default_factory=Path.cwd)
    """Where the campaign was started; the user's own code may count on it."""
    _modules: dict[Path, ModuleType] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process imports the modules for itself."""
        return Project, (self.config, self.root, self.workdir)

    @classmethod
    def stored(cls, manifest: Manifest, root: Path) -> "Project":
        return cls(validate(Config, manifest.config, "the campaign's configuration"), root, Path(manifest.workdir))

    def as_stored(self, manifest: Manifest) -> "Project":
        """In the same place, with the settings that the campaign has resolved."""
        stored = Project.stored(manifest, self.root).config
        return replace(self, config=stored.model_copy(update={"batch_size": self.config.batch_size}))

    def changed(self, **settings: Any) -> "Project":
        return replace(self, config=self.config.model_copy(update=settings))

    @cached_property
    def mirror(self) -> Path | None:
        """If this is a copy from another machine, the folder that stands for that machine's `/`."""
        return next((folder for folder in self.root.parents if (folder / HOME_LINK).is_symlink()), None)

    def path(self, name: str) -> Path:
        """In a copy, a file that was sent along comes before this machine's own."""
        if self.mirror is not None and name.startswith(("/", "~/")):
            sent = self.mirror / (
                name.lstrip("/") if name[0] == "/" else (self.mirror / HOME_LINK).readlink() / name[2:]
            )
            if sent.exists():
                return sent
        return self.root / Path(name).expanduser()

    @contextmanager
    def loading(self, what: str) -> Iterator[None]:
        """Runs the user's set-up code, and turns whatever it raises into one message."""
        try:
            with chdir(self.workdir if self.workdir.is_dir() else Path.cwd()):
                yield
        except UserError:
            raise
        except FileNotFoundError as error:
            raise UserError(
                f"Cannot load {what}: {explain(error)}. Its own relative paths start from {self.workdir}: run from "
                "the right folder, or have it use Path(__file__).parent."
            ) from error
        except (Exception, SystemExit) as error:
            raise UserError(f"Cannot load {what}: {explain(error)}. Correct it so that it runs by itself.") from error

    def choose(self, key: str, name: str, built_in: Mapping[str, Any]) -> Any:
        """A built-in part by its name, or the user's own by `file.py:name`."""
        if ":" in name:
            return self.load(key, name)
        if name not in built_in:
            raise UserError(f"There is no {key} {name!r}. {suggestion(name, list(built_in))}")
        return built_in[name]

    def load(self, key: str, reference: str) -> Any:
        """The object named as `file.py:name` or `package.module:name`."""
        location, _, name = reference.rpartition(":")
        if not location or not name:
            raise UserError(f"'{key}: {reference}' must have the form file.py:name or package.module:name.")
        module = self.module(key, location)
        try:
            return reduce(getattr, name.split("."), module)
        except AttributeError:
            known = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
            raise UserError(f"'{key}: {reference}': {location} has no {name!r}. {suggestion(name, known)}") from None

    def module(self, key: str, location: str) -> ModuleType:
        with self.loading(f"{location}, which '{key}' names"):
            if location.endswith(".py"):
                return self._import_file(key, location)
            _make_importable(self.root)
            return importlib.import_module(location)

    def _import_file(self, key: str, location: str) -> ModuleType:
        path = self.path(location).resolve()
        if path not in self._modules:
            if not path.is_file():
                raise UserError(f"'{key}' names {path}, which does not exist. Paths start from the configuration.")
            _make_importable(path.parent)
            # A name of its own, so that two projects' model.py files never meet.
            # A copy's modules keep their originals' names, which a model that is sent as an object refers to.
            original = str(path).removeprefix(str(self.mirror.resolve()) if self.mirror else "")
            name = f"_tracefuzz_{hashlib.sha256(original.encode()).hexdigest()[:12]}"
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            # From the source: cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
            self._modules[path] = module
        return self._modules[path]


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def from_here(name: str) -> str:
    """A file, or `file.py:name`, on the command line starts from the working directory, as a shell completes it."""
    file = name.rpartition(":")[0] if ".py:" in name else name
    return str(Path(name).absolute()) if Path(file).exists() else name


def project_root(manifest: Manifest, folder: Path) -> Path:
    """The project's folder. If it was moved or copied together with the campaign, its new place."""
    root = Path(manifest.root)
    moved = (folder / os.path.relpath(root, manifest.folder)).resolve()
    names = [manifest.config["model"].rpartition(":")[0], manifest.config["seeds"]]
    has_come_along = any((moved / name).exists() for name in names if not Path(name).is_absolute())
    return moved if has_come_along or (moved.is_dir() and not root.is_dir()) else root
