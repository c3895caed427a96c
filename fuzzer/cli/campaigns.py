"""The commands that make and run campaigns. Each is a thin layer over the function of the same name in `fuzzer`."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

import fuzzer
from fuzzer.cli.app import (
    Address,
    Campaign,
    ConfigFile,
    Detach,
    Executions,
    Json,
    Settings,
    Time,
    Until,
    Workers,
    app,
    parse_names,
    parse_settings,
)
from fuzzer.cli.terminal import execute
from fuzzer.cli.view import LiveView, checked, compared, summary
from fuzzer.errors import CampaignError, UserError
from fuzzer.gate.marks import read_marks
from fuzzer.store.records import Status

MaxFaults = Annotated[int | None, Option(metavar="N", min=0, help="Exit with 1 if there are more unmarked faults.")]

_ENDINGS = {goal: f"Finished, at its goal for {goal}." for goal in ("faults", "coverage")} | {
    "plateau": "Finished, on a plateau."
}


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder; by default tracefuzz-demo.")] = None,
    executions: Executions = None,
    time: Time = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Train a small LSTM on MNIST, fuzz it, and write a report."""

    def show(console: Console, result: Any) -> None:
        _show_status(console, result, Path(result.campaign))
        console.print(f"Originals beside their failures: {result.picture}")
        console.print(f"Open the report: {result.report}")

    execute(
        _watched(lambda **live: fuzzer.demo(out, executions=executions, time=time, workers=workers, **live)),
        show,
        as_json,
    )


@app.command()
def init(
    model: Annotated[str, Argument(metavar="MODEL", help="file.py:function, which returns a torch.nn.Module.")],
    seeds: Annotated[str, Argument(metavar="SEEDS", help="A folder, or an .npz, .npy or CSV file.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = Path("campaign.yaml"),
    kind: Annotated[str | None, Option(metavar="NAME", help="The input kind, where the seeds do not tell.")] = None,
    train: Annotated[str | None, Option(metavar="PATH", help="Training data to profile.")] = None,
    as_json: Json = False,
) -> None:
    """Look at a model and its seeds, and write a commented campaign.yaml."""

    def show(console: Console, result: Any) -> None:
        console.print(
            f"Wrote {result.config} for {result.kind} inputs. Next: tracefuzz check {shlex.quote(result.config)}"
        )

    execute(lambda _: fuzzer.init(model, seeds, out=out, kind=kind, train=train), show, as_json)


@app.command()
def check(config: ConfigFile, settings: Settings = None, as_json: Json = False) -> None:
    """Say what would be fuzzed and traced, or what is wrong."""

    def show(console: Console, result: Any) -> None:
        console.print(checked(result), soft_wrap=False)
        console.print(f"Ready. Next: tracefuzz run {shlex.quote(str(config))} --out campaign")

    execute(lambda _: fuzzer.check(config, set=parse_settings(settings)), show, as_json)


@app.command()
def run(
    config: ConfigFile,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the new campaign.")],
    executions: Executions = None,
    time: Time = None,
    until: Until = None,
    workers: Workers = None,
    seed: Annotated[int | None, Option(metavar="N", help="The random seed; by default 0.")] = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help="auto, random, or a published method.")] = None,
    address: Address = None,
    detach: Detach = False,
    max_faults: MaxFaults = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Start a campaign. Without a budget it runs for a minute."""
    options: Any = {"executions": executions, "time": time, "workers": workers, "seed": seed, "strategy": strategy}
    _fuzz(
        out,
        address,
        lambda **live: fuzzer.run(
            config,
            out,
            address=address,
            detach=detach,
            until=_goals(until),
            set=parse_settings(settings),
            **options,
            **live,
        ),
        as_json,
        max_faults,
    )


@app.command()
def resume(
    campaign: Campaign,
    executions: Executions = None,
    time: Time = None,
    until: Until = None,
    workers: Workers = None,
    device: Annotated[str | None, Option(metavar="NAME", help="auto, cpu or cuda.")] = None,
    gpus_per_worker: Annotated[float | None, Option(metavar="SHARE", help="Such as 0.25.")] = None,
    timeout: Annotated[str | None, Option(metavar="5m", help="For a job, before its worker counts as hung.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Inputs in one forward pass.")] = None,
    address: Address = None,
    detach: Detach = False,
    max_faults: MaxFaults = None,
    as_json: Json = False,
) -> None:
    """Finish a campaign's budget or, with --executions or --time, run that much more."""
    options: Any = {
        "executions": executions,
        "time": time,
        "workers": workers,
        "device": device,
        "gpus_per_worker": gpus_per_worker,
        "timeout": timeout,
        "batch_size": batch_size,
    }
    _fuzz(
        campaign,
        address,
        lambda **live: fuzzer.resume(campaign, address=address, detach=detach, until=_goals(until), **options, **live),
        as_json,
        max_faults,
    )


@app.command()
def shrink(
    campaign: Campaign,
    executions: Annotated[int | None, Option(metavar="N", help="In all; by default 2,000 for each fault.")] = None,
    workers: Annotated[int, Option(metavar="N", help="0 runs without Ray.")] = 0,
    as_json: Json = False,
) -> None:
    """Make each fault's smallest failure smaller still."""
    execute(
        lambda _: fuzzer.shrink(campaign, executions=executions, workers=workers),
        lambda console, result: console.print(
            f"Shrinking has made {result.shrunk:,} smaller failures. The median fault's now differs from its "
            f"original by {result.change or 0:.3g}, relatively."
        ),
        as_json,
    )


@app.command()
def status(campaign: Campaign, address: Address = None, as_json: Json = False) -> None:
    """Show a campaign's figures, also while it runs."""
    execute(
        lambda _: fuzzer.status(campaign, address=address),
        lambda console, result: _show_status(console, result, campaign, address),
        as_json,
    )


@app.command()
def export(
    campaign: Campaign,
    out: Annotated[Path, Argument(metavar="OUT", help="A new .npz file, or a new folder.")],
    queue: Annotated[bool, Option("--queue", help="Export the queue rather than the failures.")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Write the stored failures as an .npz file, or as ordinary files with an index."""
    what = "queue entries" if queue else "failures"
    execute(
        lambda _: fuzzer.export(campaign, out, queue=queue, address=address),
        lambda console, result: console.print(f"Wrote {result.exported:,} {what} to {result.path}"),
        as_json,
    )


@app.command()
def compare(
    config: ConfigFile,
    strategies: Annotated[
        str, Option(metavar="A,B", help="Their names, with commas between.")
    ] = "auto,deepstellar,random",
    executions: Executions = None,
    time: Time = None,
    repeats: Annotated[int, Option(metavar="N", help="Runs of each, with different random seeds.")] = 3,
    workers: Annotated[int, Option(metavar="N", help="With 0, the runs can be repeated exactly.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the campaigns and the curves.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Run strategies side by side, at an equal budget."""
    names = parse_names(strategies) or []
    options: Any = {"executions": executions, "time": time, "repeats": repeats, "workers": workers, "out": out}

    def show(console: Console, result: Any) -> None:
        console.width = console.width if console.is_terminal else 1000
        console.print(compared(result), soft_wrap=False)
        if result.picture:
            console.print(f"Curves: {result.picture}")

    execute(lambda _: fuzzer.compare(config, names, set=parse_settings(settings), **options), show, as_json)


def _fuzz(
    folder: Path, address: str | None, command: Callable[..., Status], as_json: bool, max_faults: int | None
) -> None:
    def objection(status: Status) -> str | None:
        if max_faults is None:
            return None
        faults = status.faults - sum(":" in name for name in ({} if address else read_marks(folder)))
        if not status.executions or status.state != "finished":
            return "The campaign has not run to its end, so the gate cannot pass."
        return f"{faults:,} faults are more than --max-faults {max_faults:,}." if faults > max_faults else None

    def if_stopped() -> Status | None:
        with suppress(UserError, CampaignError):  # Stopped before there was a campaign.
            return fuzzer.status(folder, address=address)
        return None

    execute(
        _watched(command),
        lambda console, result: _show_status(console, result, folder, address),
        as_json,
        if_stopped,
        objection,
    )


def _watched(command: Callable[..., Any]) -> Callable[[Console], Any]:
    def with_live_view(console: Console) -> Any:
        with LiveView(console) as view:
            return command(on_progress=view.show)

    return with_live_view


def _show_status(console: Console, status: Status, folder: Path, address: str | None = None) -> None:
    console.print(summary(status), soft_wrap=False)
    name, there = shlex.quote(str(folder)), f" --address {shlex.quote(address)}" if address else ""
    if status.state == "running":
        console.print("Running." + (f" Ray dashboard: {status.dashboard}" if status.dashboard else ""))
    elif status.state == "stopped":
        console.print(f"Stopped before the end of its budget. To go on: tracefuzz resume {name}{there}")
    else:
        console.print(
            _ENDINGS.get(status.limit_reached or "", "Finished.")
            + (
                f" To see the failures: tracefuzz report {name}{there}"
                if status.stored
                else " Nothing failed. Resume it for longer, or start another with wider ranges under 'mutation'."
            )
        )


def _goals(goals: list[str] | None) -> dict[str, Any] | None:
    return parse_settings(goals, "--until", "faults=100") or None
