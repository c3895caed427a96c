"""One writer to a campaign. The system releases the lock however its holder dies."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

from fuzzer.errors import UserError

_FILE = "writer.lock"
# The actors of a killed driver live on for up to 5 seconds.
_PATIENCE_SECONDS = 8.0


def acquire(folder: Path) -> BinaryIO:
    """Waits a little for a dying writer. Closing the returned file releases the lock."""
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
    if not (folder / _FILE).exists():
        return False
    with (folder / _FILE).open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
