"""Writing files so that nothing is overwritten, and none is ever half there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fuzzer.errors import CampaignError, UserError


def is_occupied(path: Path) -> bool:
    """Whether writing a folder there could overwrite something."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def write_whole(path: Path, data: bytes) -> None:
    """The file appears whole or not at all. A link of that name is replaced, not followed."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    with appearing_whole(path) as partial:
        partial.write_bytes(data)


def require_free(path: Path) -> None:
    """For a new file, or for a folder, which may be there already if it is empty."""
    if is_occupied(path) or (path.exists() and path.suffix.lower() in (".npz", ".csv")):
        raise UserError(f"{path} already exists. Remove it, or choose another name.")


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    try:
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=path if path.is_dir() else path.absolute().parent) as scratch:
            partial = Path(scratch) / "partial"
            yield partial
            # An empty folder that the user made stays the same folder: it may be a mount, or their shell's.
            moves = {file: path / file.name for file in partial.iterdir()} if path.is_dir() else {partial: path}
            for source, destination in moves.items():
                source.rename(destination)
    except OSError as error:
        raise CampaignError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
