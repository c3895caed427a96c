"""Where a command's words, result and exit status go."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import typer
from rich.console import Console

from fuzzer.errors import CampaignError, UserError

_Result = TypeVar("_Result")


def console(stderr: bool = False) -> Console:
    # Users' paths and labels pass through here, so nothing is read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a command as Ctrl-C does."""


def execute(
    command: Callable[[Console], _Result],
    show: Callable[[Console, _Result], None],
    as_json: bool,
    if_stopped: Callable[[], _Result | None] = lambda: None,
    objection: Callable[[_Result], str | None] = lambda _: None,
) -> None:
    """Runs `command`, which may write to standard error, and prints its result on standard output.

    `objection` says why a result fails a gate, if it does.
    """
    errors = console(stderr=True)
    result: Any = None
    message, exit_status = None, 0
    with _stdout_to_stderr() as stdout, _notes_to(_Notes(errors, stdout if as_json else None)):
        try:
            result = command(errors)
            if reason := objection(result):
                exit_status = 1
                errors.print(f"Gate failed: {reason}")
        except (UserError, CampaignError) as error:
            message, exit_status = str(error), 2 if isinstance(error, UserError) else 3
            errors.print(f"Error: {message}")
        except KeyboardInterrupt as stop:
            message, exit_status = (
                "stopped",
                128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT),
            )
            result = if_stopped()
    if as_json:
        print(msgspec.json.encode({"error": message} if result is None else result).decode())
    elif result is not None:
        show(console(), result)
    raise typer.Exit(exit_status)


class _Notes(logging.Handler):
    def __init__(self, output: Console, json_descriptor: int | None) -> None:
        super().__init__()
        self._output, self._json_descriptor, self._warned = output, json_descriptor, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.CRITICAL and self._json_descriptor is not None:  # The process's last words.
            os.write(self._json_descriptor, msgspec.json.encode({"error": record.getMessage()}) + b"\n")
        if getattr(record, "once", False):
            if record.getMessage() in self._warned:
                return
            self._warned.add(record.getMessage())
        self._output.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def _notes_to(handler: _Notes) -> Iterator[None]:
    logger = logging.getLogger("tracefuzz")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _stdout_to_stderr() -> Iterator[int]:
    """What the user's model or a library prints must not mix with the result. Yields the real descriptor."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield saved
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
