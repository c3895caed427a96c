"""The commands that measure a model without fuzzing it."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, Option

import fuzzer
from fuzzer.cli.app import ConfigFile, Json, Settings, app, parse_names, parse_settings
from fuzzer.cli.terminal import execute

_MOST_LISTED = 20
_INPUTS = "A file or folder of inputs, as 'seeds' could name"

detect = typer.Typer(
    help="Tell adversarial inputs from ordinary ones by their traces.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(detect, name="detect")


@app.command()
def coverage(
    config: ConfigFile,
    inputs: Annotated[str, Argument(metavar="INPUTS", help=f"{_INPUTS}; or a campaign, for its queue.")],
    criteria: Annotated[
        str | None, Option(metavar="A,B", help="Only these beside DeepStellar's; by default all.")
    ] = None,
    against: Annotated[str | None, Option(metavar="INPUTS", help="Another suite to compare with.")] = None,
    uncovered: Annotated[
        Path | None, Option(metavar="FILE.csv", help="List what is missing, with training inputs that reach it.")
    ] = None,
    distil: Annotated[Path | None, Option(metavar="OUT", help="Write a minimal suite, as .npz or a folder.")] = None,
    by: Annotated[str | None, Option(metavar="A,B", help="The criteria for those two; by default the guide.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Give every criterion's value for a test suite."""
    options: Any = {"criteria": parse_names(criteria), "by": parse_names(by), "uncovered": uncovered, "distil": distil}

    def show(console: Console, result: Any) -> None:
        suites = {"": result, "other: ": result.against, "distilled: ": result.distilled}
        columns = {f"{title}{suite.inputs:,} inputs": suite.coverage for title, suite in suites.items() if suite}
        columns |= {"both": result.against.together} if result.against else {}
        table = Table(
            "", *(Column(title, justify="right") for title in (*columns, "uncovered")), box=None, pad_edge=False
        )
        for name, missing in result.uncovered.items():
            table.add_row(Text(name), *(f"{shares[name]:.1%}" for shares in columns.values()), f"{missing:,}")
        console.print(table, soft_wrap=False)
        for path in filter(None, (uncovered, distil)):
            console.print(f"Wrote {path}, by {', '.join(result.by)}.")

    execute(
        lambda _: fuzzer.coverage(config, inputs, against=against, set=parse_settings(settings), **options),
        show,
        as_json,
    )


@app.command()
def chain(
    config: ConfigFile,
    out: Annotated[Path, Option(metavar="FILE", help="A .json file, or a .png, .svg or .pdf picture.")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Export or draw the Markov chain of the model's abstract states."""
    execute(
        lambda _: fuzzer.chain(config, out, set=parse_settings(settings)),
        lambda console, size: console.print(
            f"Wrote {size.states:,} states and {size.transitions:,} transitions to {out}."
        ),
        as_json,
    )


@app.command()
def similarity(
    config: ConfigFile,
    first: Annotated[str, Argument(metavar="A", help=f"{_INPUTS}.")],
    second: Annotated[str, Argument(metavar="B", help="Likewise.")],
    paired: Annotated[bool, Option("--paired", help="Compare inputs at the same position only.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE.npz", help="Write every pair's values.")] = None,
    picture: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the first pair's paths.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Give the STSim and TTSim of two inputs' traces, or their means over two sets."""

    def show(console: Console, result: Any) -> None:
        means = f", the means of {result.pairs:,} pairs" if result.pairs > 1 else ""
        console.print(f"STSim {result.stsim:.3f}, TTSim {result.ttsim:.3f}{means}")

    options: Any = {"paired": paired, "out": out, "picture": picture}
    execute(lambda _: fuzzer.similarity(config, first, second, set=parse_settings(settings), **options), show, as_json)


@detect.command()
def fit(
    config: ConfigFile,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the detector.")],
    false_alarms: Annotated[float | None, Option(metavar="SHARE", help="Of benign inputs; by default 0.01.")] = None,
    calibrate: Annotated[
        str | None, Option(metavar="INPUTS", help="Benign ones that the model was not trained on.")
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="gaussian; or DeepStellar's stsim or ttsim.")] = "gaussian",
    adversarial: Annotated[str | None, Option(metavar="INPUTS", help="Attacked ones, for stsim and ttsim.")] = None,
    speak: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Text to speech, for those two on transcripts.")
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Fit a detector to the training data."""
    options: Any = {"false_alarms": false_alarms, "calibrate": calibrate, "adversarial": adversarial, "speak": speak}

    def show(console: Console, result: Any) -> None:
        console.print(
            f"Wrote {result.path}. It flags scores above {result.threshold:.4g}, "
            f"set on {result.calibrated_on:,} held-out inputs."
        )

    execute(
        lambda _: fuzzer.detect_fit(config, out, method=method, set=parse_settings(settings), **options), show, as_json
    )


@detect.command()
def score(
    detector: Annotated[Path, Argument(metavar="DIR", help="The detector's folder.")],
    inputs: Annotated[str, Argument(metavar="INPUTS", help=f"{_INPUTS}; or a campaign, for its failures.")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Give each input a suspicion score."""

    def show(console: Console, result: Any) -> None:
        flagged = sorted(
            (row for row, is_flagged in enumerate(result.flagged) if is_flagged), key=lambda row: -result.scores[row]
        )
        for row in flagged[:_MOST_LISTED]:
            console.print(f"{result.scores[row]:8.3f}  {result.names[row] or f'input {row}'}")
        console.print(
            f"{len(flagged):,} of {len(result.scores):,} inputs are above {result.threshold:.4g}. --json has all."
        )

    execute(lambda _: fuzzer.detect_score(detector, inputs, set=parse_settings(settings)), show, as_json)
