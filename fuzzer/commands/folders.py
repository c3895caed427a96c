"""Where commands may write."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fuzzer.errors import CampaignError


def is_occupied(path: Path) -> bool:
    """Whether writing a folder there could overwrite something."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def write_whole(path: Path, data: bytes) -> None:
    """The file appears whole or not at all. A link of that name is replaced, not followed."""
    try:
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=path.absolute().parent) as scratch:
            (Path(scratch) / "partial").write_bytes(data)
            (Path(scratch) / "partial").replace(path)
    except OSError as error:
        raise CampaignError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
