"""The program's entry point."""

import faulthandler
import io
import signal
import sys
from importlib import import_module
from types import FrameType

from fuzzer.cli.app import app
from fuzzer.cli.terminal import Terminated

# Each adds its commands, and --help lists them in this order.
for subject in ("campaigns", "findings", "analysis"):
    import_module(f"fuzzer.cli.{subject}")


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated


def main() -> None:
    faulthandler.enable()  # A model that crashes this very process still shows where.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may have letters that the terminal has not.
    signal.signal(signal.SIGTERM, _terminate)
    # A shell starts background jobs with SIGINT ignored, and then `kill -INT` would not stop a campaign.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    app(prog_name="tracefuzz")
