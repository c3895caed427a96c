"""One writer to a campaign. The system releases the lock however its holder dies."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fuzzer.errors import UserError

_FILE = "writer.lock"
# The actors of a killed driver live on for up to 5 seconds.
_PATIENCE_SECONDS = 8.0


def acquire(folder: Path) -> BinaryIO:
    """Waits a little for a dying writer. Closing the returned file releases the lock."""
    if not is_held(folder):
        remove_if_linked(folder / _FILE)
    file = (folder / _FILE).open("ab")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _try_lock(file, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            file.close()
            raise UserError(
                f"Another process is running the campaign in {folder}. "
                "Watch it with 'tracefuzz status', or stop it first."
            )
        time.sleep(0.05)
    return file


def is_held(folder: Path) -> bool:
    if not (folder / _FILE).is_file():
        return False
    with (folder / _FILE).open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def is_linked(file: Path) -> bool:
    """Writing to it would change another file too, and in a copied campaign that might be any."""
    return file.is_symlink() or (file.exists() and file.stat().st_nlink > 1)


def remove_if_linked(file: Path) -> None:
    if is_linked(file):
        file.unlink()


def vouch(held: BinaryIO, store: Path) -> None:
    """Notes which file the lock's holder writes to, and how it is now. A copy, or an edit, will not match."""
    with suppress(OSError):  # It only saves time, and the disk may be full.
        os.ftruncate(held.fileno(), 0)
        os.write(held.fileno(), b" ".join(_marks(store)))


def is_vouched_for(store: Path) -> bool:
    note = store.with_name(_FILE)
    with suppress(OSError):
        noted, now = note.read_bytes().split() if note.is_file() and note.stat().st_size < 99 else [], _marks(store)
        return noted == now or (noted[:2] == now[:2] and is_held(store.parent))
    return False


def _marks(file: Path) -> list[bytes]:
    stat = file.stat()
    return [b"%d" % mark for mark in (stat.st_dev, stat.st_ino, stat.st_size, stat.st_ctime_ns)]


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
