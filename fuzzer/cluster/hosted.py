"""The head node's side of a command from elsewhere. A campaign runs as a Ray job, whose entry point this is."""

import json
import logging
import shlex
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import msgspec

from fuzzer.commands.status import status
from fuzzer.errors import CampaignError, UserError
from fuzzer.shipment import campaigns_home
from fuzzer.store.records import Status

_Result = TypeVar("_Result")


class Order(msgspec.Struct):
    folder: str
    settings: dict[str, Any]
    """A new campaign's whole configuration, or `resume`'s options."""
    places: tuple[str, str] | None = None
    """A new campaign's root and working directory."""


class News(NamedTuple):
    notes: list[tuple[int, str]]
    status: Status | None
    """Once this job has begun to fuzz."""
    is_over: bool
    error: Exception | None


def archived(write: Callable[[Path, Path], _Result], campaign: Path, name: str) -> tuple[_Result, Path]:
    with TemporaryDirectory() as scratch:
        result = write(campaign, Path(scratch) / name)
        return result, Path(shutil.make_archive(f"{gettempdir()}/tracefuzz-{uuid4().hex}", "tar", scratch, name))


def submit(order: Order) -> str:
    job = f"tracefuzz-{uuid4().hex[:8]}"
    _desk(job).mkdir(parents=True)
    (_desk(job) / "order").write_bytes(msgspec.msgpack.encode(order))
    (_desk(job) / "events").touch()
    entrypoint = shlex.join(["exec", sys.executable, "-m", __name__, str(_desk(job))])
    # Ray gives a stopped job 3 seconds, and a campaign may need more to dismiss its actors.
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": "30"}
    _jobs().submit_job(
        entrypoint=entrypoint,
        submission_id=job,
        metadata={"campaign": order.folder},
        runtime_env={"env_vars": variables},
    )
    return job


def stop(job: str) -> None:
    _jobs().stop_job(job)


def look(job: str, folder: str) -> News:
    has_ended = _jobs().get_job_status(job).is_terminal()
    lines = (_desk(job) / "events").read_text().split("\n")[:-1]
    events = [json.loads(line) for line in lines]
    last = dict(events)
    error: Exception | None = None
    if "refused" in last:
        error = UserError(last["refused"])
    elif "failed" in last or (has_ended and "done" not in last):
        error = CampaignError(last.get("failed") or f"The job died. See why with 'ray job logs {job}'.")
    is_over = error is not None or "done" in last
    figures = status(folder) if "begun" in last or "done" in last else None
    return News([tuple(detail) for kind, detail in events if kind == "note"], figures, is_over, error)


def _jobs() -> Any:
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient("auto")


def _desk(job: str) -> Path:
    return campaigns_home() / ".jobs" / job


def _host(desk: Path) -> int:
    from fuzzer.commands.run import resume, start
    from fuzzer.config import Config
    from fuzzer.project import Project

    def tell(kind: str, detail: Any = None) -> None:
        with (desk / "events").open("a") as events:
            events.write(json.dumps([kind, detail]) + "\n")
        if detail:
            print(detail[1] if kind == "note" else detail, flush=True)

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell("note", [record.levelno, record.getMessage()])

    has_begun = False

    def on_progress(_: Status) -> None:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            tell("begun")

    logging.getLogger("tracefuzz").setLevel(logging.INFO)
    logging.getLogger("tracefuzz").addHandler(Notes())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    order = msgspec.msgpack.decode((desk / "order").read_bytes(), type=Order)
    try:
        if order.places is None:
            resume(order.folder, address="auto", on_progress=on_progress, **order.settings)
        else:
            project = Project(Config(**order.settings), Path(order.places[0]), Path(order.places[1]))
            start(project, Path(order.folder), "auto", on_progress)
    except KeyboardInterrupt:
        tell("done" if has_begun else "failed", None if has_begun else "The job was stopped before it began to fuzz.")
    except UserError as error:
        tell("refused", f"On the head node: {error}")
        return 2
    except Exception as error:
        tell("failed", str(error) if isinstance(error, CampaignError) else traceback.format_exc())
        return 3
    else:
        tell("done")
    return 0


if __name__ == "__main__":
    sys.exit(_host(Path(sys.argv[1])))
