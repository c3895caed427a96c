"""What a lost worker has left on its node."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fuzzer.engine.blackbox import Suspects, read_black_box

_MOST_FRAMES = 12


class Address(NamedTuple):
    node: str
    pid: int
    files: Path

    @property
    def box(self) -> Path:
        return self.files.with_suffix(".recipes")

    @property
    def stacks(self) -> Path:
        return self.files.with_suffix(".stacks")


def examine(address: Address, is_hung: bool) -> tuple[Suspects | None, str]:
    """Runs on the worker's node. Gives what the worker was running, and where it was."""
    if is_hung:
        with suppress(ProcessLookupError):  # It may be past listening to Ray.
            os.kill(address.pid, signal.SIGKILL)
    suspects, stacks = read_black_box(address.box), address.stacks.read_text()
    address.box.unlink()
    address.stacks.unlink()
    # After a hang every thread is listed; the one that matters is running the worker.
    threads = [thread for thread in re.split(r"\n(?=Thread )", stacks) if "in brief" in thread or "fuzzer" in thread]
    return suspects, "\n".join("\n".join(threads[-1:]).splitlines()[:_MOST_FRAMES])
