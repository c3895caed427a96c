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
    if (folder / _FILE).is_symlink():
        (folder / _FILE).unlink()  # It is written to, and a copied campaign's might lead anywhere.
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


def vouch(held: BinaryIO, store: Path) -> None:
    """Notes which file the lock's holder writes to. A copy of the campaign is another file."""
    with suppress(OSError):  # It only saves time, and the disk may be full.
        os.ftruncate(held.fileno(), 0)
        os.write(held.fileno(), _identity(store))


def is_vouched_for(store: Path) -> bool:
    note = store.with_name(_FILE)
    with suppress(OSError):
        return note.is_file() and note.stat().st_size < 100 and note.read_bytes() == _identity(store)
    return False


def _identity(file: Path) -> bytes:
    return b"%d %d" % (file.stat().st_dev, file.stat().st_ino)


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
