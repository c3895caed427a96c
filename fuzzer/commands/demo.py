"""The whole job on real data, with no download."""

from itertools import count
from pathlib import Path

from msgspec.structs import asdict

from fuzzer.commands.report import report
from fuzzer.commands.run import run
from fuzzer.config import Limits, validate
from fuzzer.engine.loop import OnProgress
from fuzzer.errors import UserError
from fuzzer.pictures.failures import draw_failures
from fuzzer.showcase.project import write_project
from fuzzer.store.records import Status
from fuzzer.writing import is_occupied

_SECONDS = 20.0


class Demo(Status, kw_only=True):
    campaign: str
    picture: str
    report: str


def demo(
    out: str | Path | None = None,
    *,
    executions: int | None = None,
    time: float | str | None = None,
    workers: int | None = None,
    on_progress: OnProgress | None = None,
) -> Demo:
    """Trains a small LSTM on MNIST, fuzzes it, and reports on it, all in a new folder."""
    validate(Limits, {"executions": executions, "time": time, "workers": workers}, "the options")
    folder = Path(out) if out is not None else _unused_name()
    if is_occupied(folder):
        raise UserError(f"{folder} already exists. Give --out a new folder, or leave it out.")
    campaign, picture = folder / "campaign", folder / "failures.png"
    if executions is None and time is None:
        time = _SECONDS
    status = run(
        write_project(folder), campaign, executions=executions, time=time, workers=workers, on_progress=on_progress
    )
    draw_failures(campaign, picture)
    return Demo(**asdict(status), campaign=str(campaign), picture=str(picture), report=report(campaign).path)


def _unused_name() -> Path:
    names = (Path("tracefuzz-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    return next(name for name in names if not name.exists())
