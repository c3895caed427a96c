"""The command line's application object, and the options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fuzzer.errors import UserError

app = typer.Typer(
    help="Finds the inputs on which a PyTorch model goes wrong although nothing that matters has changed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Campaign = Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")]
ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="A campaign.yaml.")]
Executions = Annotated[int | None, Option(metavar="N", help="How many mutants to run.")]
Time = Annotated[str | None, Option(metavar="90s", help="How long to fuzz, such as 90s, 5m or 1h30m.")]
Workers = Annotated[int | None, Option(metavar="N", help="By default one per GPU or core. 0 runs without Ray.")]
Address = Annotated[
    str | None, Option(metavar="RAY", help="A Ray cluster: auto, or ray://HOST:10001. DIR is on its head node.")
]
Detach = Annotated[bool, Option("--detach", help="Return once the cluster has set the campaign up.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of CONFIG.")]
Until = Annotated[
    list[str] | None, Option(metavar="GOAL", help="Stop early at faults=100, coverage=0.9 or plateau=10m.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def parse_settings(
    settings: list[str] | None, option: str = "--set", example: str = "grid.partitions=20"
) -> dict[str, Any]:
    import yaml

    from fuzzer.config_file import parse_yaml

    parsed = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        try:
            parsed[key.strip()] = parse_yaml(value)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise UserError(f"'{option} {setting}' must be a key and a YAML value, as in {option} {example}.")
    return parsed


def parse_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]
