"""The errors that users see as one message."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ONCE = {"once": True}
"""The `extra` of a note about the model or data, which a command that sets them up many times should say once."""


class UserError(Exception):
    """The user's input is wrong. The message names the cause and the way out. Exit status 2."""


class CampaignError(Exception):
    """The machine or a process failed. What was committed is safe. Exit status 3."""


class StoreError(CampaignError):
    """A commit failed, so the head knows more than the store, and must not go on."""


def explain(error: BaseException) -> str:
    """An exception on one line, with the last place that it passed in the user's own code."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}".rstrip(":. ")
    frame = _users_frame(error)
    return f"{text} ({Path(frame.filename).name}, line {frame.lineno})" if frame else text


def _users_frame(error: BaseException) -> traceback.FrameSummary | None:
    ours = [Path(__file__).parents[1] / package for package in ("abstraction", "mutators", "fuzzer")]
    libraries = Path(traceback.__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_foreign = "site-packages" in file.parts or any(map(file.is_relative_to, [libraries, *ours]))
        if file.is_absolute() and not is_foreign:
            return frame
    return None


@contextmanager
def blaming_own_parts() -> Iterator[None]:
    """What a user's own kind, criterion, oracle or search raises is a mistake in the input."""
    try:
        yield
    except (UserError, CampaignError):
        raise
    except Exception as error:
        if _users_frame(error) is None:
            raise
        raise UserError(f"Your code raised {explain(error)}. docs/architecture.md says what it is given.") from error


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"'kind: {extra}' needs the package {error.name}. Install it, or tracefuzz with its '{extra}' extra."
        ) from error
