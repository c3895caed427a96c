"""The commands that take a campaign's findings further: a report, a gate, and a repair."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from typer import Argument, Option

import fuzzer
from fuzzer.cli.app import Address, Campaign, Json, Settings, app, parse_settings
from fuzzer.cli.terminal import execute

_MOST_LISTED = 10

Findings = Annotated[
    Path, Argument(metavar="DIR", help="A campaign's folder, or one that its failures were exported to.")
]


@app.command()
def report(
    campaign: Campaign,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default report.html in DIR.")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file about a campaign, also while it runs."""
    execute(
        lambda _: fuzzer.report(campaign, out=out, address=address),
        lambda console, result: console.print(
            f"Wrote {result.path}, with {result.shown:,} of {result.faults:,} faults."
        ),
        as_json,
    )


@app.command()
def replay(
    campaign: Findings,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="file.py:function, or a safetensors file of new weights.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML, with a test for each fault.")] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="A fault, such as 17:3, or a failure's id.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Run the stored failures again. Exits with 1 while any fails."""

    def show(console: Console, result: Any) -> None:
        remaining = [fault for fault in result.faults if fault.state == "remains"]
        for fault in remaining[:_MOST_LISTED]:
            console.print(f"{fault.name} remains: {fault.detail}")
        if len(remaining) > _MOST_LISTED:
            console.print(f"and {len(remaining) - _MOST_LISTED:,} more, which --json and --junit list")
        console.print(
            f"Faults: {result.fixed:,} fixed, {result.remaining:,} remaining, {result.marked:,} marked. "
            f"{result.failing:,} of {result.tested:,} stored failures still fail."
        )

    def objection(result: Any) -> str | None:
        return None if result.passed else "some faults remain." if result.tested else "there was nothing to test."

    execute(
        lambda _: fuzzer.replay(campaign, model=model, junit=junit, only=only or (), set=parse_settings(settings)),
        show,
        as_json,
        objection=objection,
    )


@app.command()
def mark(
    campaign: Findings,
    verdict: Annotated[str, Argument(metavar="VERDICT", help="invalid, accepted, or open to take a mark back.")],
    faults: Annotated[list[str], Argument(metavar="NAME...", help="Faults, such as 17:3, or failures' ids.")],
    note: Annotated[str, Option(metavar="TEXT", help="Why.")] = "",
    as_json: Json = False,
) -> None:
    """Set findings aside, so that a gate fails only on the others."""
    execute(
        lambda _: fuzzer.mark(campaign, verdict, faults, note=note),
        lambda console, marks: console.print(f"{campaign / 'marks.json'} is written. Marked findings: {len(marks):,}."),
        as_json,
    )


@app.command()
def repair(
    campaign: Campaign,
    out: Annotated[Path, Option(metavar="FILE", help="A new .safetensors file for the repaired weights.")],
    time: Annotated[str | None, Option(metavar="5m", help="How long to search and train.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Training steps, in place of --time.")] = None,
    executions: Annotated[int | None, Option(metavar="N", help="For each of the fresh campaigns.")] = None,
    rate: Annotated[float | None, Option(metavar="LR", help="The highest learning rate.")] = None,
    loss: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your own loss(output, labels).")] = None,
    step: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your own step(model, call, labels).")] = None,
    test: Annotated[str | None, Option(metavar="PATH", help="Data for the clean accuracy; else the seeds.")] = None,
    control: Annotated[bool, Option("--control", help="Also train a copy on as many random mutants.")] = False,
    once: Annotated[bool, Option("--once", help="Test4Deep's retraining: one search, then five epochs.")] = False,
    seed: Annotated[int | None, Option(metavar="N", help="The random seed; by default 0.")] = None,
    as_json: Json = False,
) -> None:
    """Fine-tune a copy of the model against its faults, and prove the result with a fresh campaign."""
    options: Any = {"time": time, "steps": steps, "executions": executions, "rate": rate, "loss": loss, "step": step}

    def show(console: Console, result: Any) -> None:
        proofs = {name: proof for name in ("before", "after", "control") if (proof := getattr(result, name))}
        table = Table("", *(Column(name, justify="right") for name in proofs), box=None, pad_edge=False)
        rows = {
            f"Faults in {result.executions:,} executions": "{0.faults:,}",
            "Of those, natural": "{0.natural_faults:,}",
            "Held-out seeds broken": "{0.seeds_broken:,} of {0.seeds:,}",
            "Stored failures that fail": "{0.stored_failing:,} of {0.stored_tested:,}",
            f"Accuracy on {result.accuracy_on}": "{0.accuracy:.2%}",
        }
        rows |= {} if result.before.error is None else {"Mean absolute error on those": "{0.error:,.5g}"}
        for title, cell in rows.items():
            table.add_row(title, *map(cell.format, proofs.values()))
        console.print(table, soft_wrap=False)
        console.print(f"Rounds: {result.rounds:,}. Steps: {result.steps:,}. Mutants learnt from: {result.mutants:,}.")
        console.print(f"To try it: {shlex.join(['tracefuzz', 'replay', str(campaign), '--model', result.path])}")

    execute(
        lambda _: fuzzer.repair(campaign, out, test=test, control=control, once=once, seed=seed, **options),
        show,
        as_json,
    )
