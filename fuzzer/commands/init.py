"""Writes a commented campaign.yaml for a model and its seeds."""

import os
import sys
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from fuzzer.config import Config, suggestion
from fuzzer.data.media import MEDIA
from fuzzer.data.opening import names_a_function
from fuzzer.errors import UserError
from fuzzer.project import Project
from fuzzer.setup.guessing import guess_from_seeds, index_of

_HOOKS = {"preprocess": ("preprocess",), "postprocess": ("postprocess", "decode"), "reset": ("reset",)}
_GIVEN = {
    "image": "float32 [B, C, H, W] in 0..1",
    "audio": "float32 [B, T] in -1..1 (and lengths, if it has that parameter)",
    "video": "float32 [B, T, C, H, W] in 0..1",
    "tabular": "float32 [B, F]",
}
# Key, example and comment of the settings worth knowing for each kind.
_BY_KIND: dict[str, list[tuple[str, Any, str]]] = {
    "image": [
        ("size", [224, 224], "height and width to scale and crop to; default: the files' own"),
        ("mutation", {"rotate": [-10, 10]}, "narrow any range in which the label would not survive"),
    ],
    "audio": [
        ("sample_rate", 16000, "what the model was trained at; default: the files' own"),
        ("mutation", {"noise_clips": "noises"}, "recordings to mix in; default: white noise"),
    ],
    "text": [("mutation", {"synonyms": "/usr/share/wordnet", "protected": ["acme"]}, "synonyms need a source")],
    "smiles": [("tolerance", 1.0, "how far the output may move; default: the labels' standard deviation")],
    "video": [("frames", 16, "taken evenly from each file"), ("size", [112, 112], "height and width")],
    "tabular": [("mutation", {"rules": {"age": "increase-only", "zip": "fixed"}}, "also integer, range and step")],
}


class Init(Struct):
    config: str
    kind: str


def init(
    model: str,
    seeds: str | Path,
    *,
    out: str | Path = "campaign.yaml",
    kind: str | None = None,
    train: str | Path | None = None,
) -> Init:
    """`model` is `file.py:function`, or just the file if that function is `load`. Overwrites nothing."""
    path = Path(out) / "campaign.yaml" if Path(out).is_dir() else Path(out)
    if path.exists():
        raise UserError(f"{path} already exists. Edit it, or give --out another name.")
    folder = path.absolute().parent
    model = model if ":" in model else f"{model}:load"
    project = Project(Config(model=model, kind="", seeds=""), Path.cwd())
    project.load("model", model)
    seeds, train = _found(str(seeds)), train and _found(str(train))
    guessed = {} if names_a_function(seeds) else guess_from_seeds(Path(seeds))
    kind = kind or guessed.get("kind")
    if kind is None:
        raise UserError(f"Cannot tell what kind of input {seeds} holds. Give --kind: {', '.join(MEDIA)}.")
    if kind not in MEDIA:
        raise UserError(f"There is no kind {kind!r}. {suggestion(kind, list(MEDIA))}")

    location = model.rpartition(":")[0]
    module, file = (
        project.module("model", location),
        _relative(location, folder) if location.endswith(".py") else location,
    )
    hooks = {
        key: next((f"{file}:{name}" for name in names if callable(getattr(module, name, None))), None)
        for key, names in _HOOKS.items()
    }
    given = _GIVEN.get(kind, "a list of strings")
    lines = [
        "# Paths start from this file. Try it with 'tracefuzz check', then 'tracefuzz run'.",
        _line("model", f"{file}:{model.rpartition(':')[2]}", None, "a function that returns a torch.nn.Module"),
        _line("kind", kind, None, f"the model, or preprocess, is called with {given}"),
        _line("seeds", _relative(seeds, folder), None, "the inputs to mutate"),
        _line(
            "train", train and _relative(str(train), folder), "train", "profiled once; default: mutants of the seeds"
        ),
        _line("preprocess", hooks["preprocess"], f"{file}:preprocess", "a batch -> the model's own arguments"),
        _line("postprocess", hooks["postprocess"], f"{file}:decode", "its output -> scores, numbers or transcripts"),
        _line("reset", hooks["reset"], f"{file}:reset", "called with the model before each batch, if it keeps state"),
    ]
    if "header" in guessed:
        columns = f"the CSV file has {', '.join(map(repr, guessed['header'][:8]))}"
        others = [name for name in guessed["header"] if name and name.casefold() != guessed["input"]] or ["label"]
        lines.append(_line("columns", guessed["columns"], {"label": others[-1]}, columns))
    lines += [
        _line("classes", None, ["first", "second"], "label names in the order of the outputs; default: sorted"),
        _line("layer", None, "encoder.rnn", "what to trace; 'check' lists the choices"),
        *(_line(key, None, example, comment) for key, example, comment in _BY_KIND[kind]),
        _line("time", None, "5m", "the budget, or 'executions'; default: a minute"),
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give another --out.") from error
    return Init(str(path), kind)


def _found(source: str) -> str:
    if Path(source).exists():
        return str(index_of(Path(source))) if Path(source).is_dir() else source
    if not names_a_function(source):
        raise UserError(f"{source} does not exist. Give a folder, an .npz, .npy or CSV file, or file.py:function.")
    return source


def _relative(name: str, folder: Path) -> str:
    """A path as seen from the configuration. Absolute paths and module names stay as they are."""
    is_module = names_a_function(name) and ".py:" not in name
    return name if is_module or Path(name).is_absolute() else os.path.relpath(name, folder.resolve())


def _line(key: str, value: Any, example: Any, comment: str) -> str:
    """The setting, or an example of it as a comment."""
    shown = value or example
    is_nested = isinstance(shown, dict | list)
    text = yaml.safe_dump({key: shown}, default_flow_style=is_nested, allow_unicode=True, width=sys.maxsize).strip()
    return f"{'' if value else '# '}{text[1:-1] if is_nested else text}".ljust(38) + f"  # {comment}"
