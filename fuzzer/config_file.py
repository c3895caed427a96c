"""YAML as people mean it: `no` and `007` are text, `1e6` is a number, and a repeated key is a mistake."""

import re
from pathlib import Path
from typing import Any

import yaml

from fuzzer.errors import UserError

_MOST_BYTES, _MOST_VALUES = 2**20, 200_000
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][\d_]{0,30})",
    "float": r"[-+]?((\d[\d_]*\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf)|\.nan",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + name, re.compile(f"({pattern})$", re.ASCII)) for name, pattern in _SCALARS.items()]
    }

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases of aliases make a few lines stand for billions of values, or for no end of them.
        waiting = [node]
        for _ in range(_MOST_VALUES):
            if not waiting:
                return super().construct_document(node)
            if isinstance(each := waiting.pop(), yaml.MappingNode):
                _require_distinct([key for key, _ in each.value])
                waiting += [part for pair in each.value for part in pair]
            elif isinstance(each, yaml.SequenceNode):
                waiting += each.value
            if len(waiting) > _MOST_VALUES:
                break
        raise yaml.YAMLError(f"It stands for over {_MOST_VALUES:,} values, which is the limit. Use fewer aliases.")


def _require_distinct(keys: list[yaml.Node]) -> None:
    lines: dict[str, int] = {}
    for key in (key for key in keys if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
        if key.value in lines:
            raise yaml.YAMLError(
                f"{key.value!r} is on lines {lines[key.value]} and {key.start_mark.line + 1}. Keep one."
            )
        lines[key.value] = key.start_mark.line + 1


def parse_yaml(text: str | bytes) -> Any:
    """Raises `yaml.YAMLError` only."""
    try:
        return yaml.load(text, _Loader)
    except (ValueError, LookupError, AttributeError, RecursionError) as error:  # A tag that does not fit its value.
        raise yaml.YAMLError(f"A value has the wrong tag, or is nested too deeply: {error}") from error


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise UserError(f"{path} is over {_MOST_BYTES >> 20} MiB, which is the limit. Give a campaign.yaml.")
        settings = parse_yaml(data)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give the path of a campaign.yaml.") from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path} is not text in UTF-8 or UTF-16 ({error.reason}). Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        if "\u00a0".encode() in data:
            raise UserError(f"{path} has no-break spaces, as a web page does. Type plain ones:\n{error}") from error
        raise UserError(f"{path} is not valid YAML. Correct this:\n{error}") from error
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold 'key: value' lines, with at least model, kind and seeds.")
    return settings
