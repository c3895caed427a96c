"""Picks the oracle, and turns the user's labels into what it expects."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fuzzer.config import suggestion
from fuzzer.data.numbers import parse_numbers
from fuzzer.data.source import reading
from fuzzer.errors import UserError
from fuzzer.model.calling import Outputs
from fuzzer.model.target import Target
from fuzzer.store.records import Answer


def resolve_labels(
    target: Target, given: Sequence[Any], outputs: Outputs, more_labels: Callable[[], Iterable[Any]]
) -> tuple[list[Answer], dict[str, Any]]:
    """The labels, and the `oracle` and `classes` settings that go with them."""
    config = target.project.config
    present = [_simplest(label) for label in given if label is not None]
    classes = config.classes
    if isinstance(outputs, list):
        oracle, values = "transcripts", [str(label) for label in present]
    else:
        width = outputs.shape[1] // (1 + len(config.peers))
        values = present if classes and set(map(str, present)) <= set(classes) else _as_numbers(present)
        oracle = config.oracle if config.oracle in ("classes", "numbers") else _oracle_for(values, width, classes)
        if oracle == "classes":
            classes = classes or _model_classes(target, values, width) or _sorted_classes(values, more_labels, width)
            values = _class_indices(values, classes, max(width, 2))
        elif any(isinstance(value, str) for value in values):
            raise UserError("The 'numbers' oracle needs labels that are numbers. Correct them, or leave them out.")
    if config.oracle in ("classes", "numbers", "transcripts") and config.oracle != oracle:
        raise UserError(
            f"'oracle: {config.oracle}' does not fit the model's output, which suits '{oracle}'. "
            "Remove the key, or name a 'postprocess' function."
        )
    remaining = iter(values)
    labels: list[Answer] = [None if label is None else next(remaining) for label in given]
    return labels, {"oracle": config.oracle or oracle, "classes": classes}


def _simplest(label: Any) -> Any:
    """Unwraps a column vector's single value, and a one-hot row."""
    if isinstance(label, bytes):
        return label.decode()
    if isinstance(label, list) and len(label) == 1:
        return _simplest(label[0])
    if isinstance(label, list) and label.count(1) == 1 and label.count(0) == len(label) - 1:
        return label.index(1)
    return int(label) if isinstance(label, bool) else label


def _as_numbers(labels: list[Any]) -> list[Any]:
    with reading("the seeds' labels"):
        numbers = parse_numbers([label for label in labels if isinstance(label, str)])
    remaining = iter(numbers or ())
    return [next(remaining) if isinstance(label, str) else label for label in labels] if numbers else labels


def _oracle_for(labels: list[Any], width: int, classes: list[str] | None) -> str:
    if classes or any(isinstance(label, str) for label in labels):
        return "classes"
    if any(isinstance(label, list) or not float(label).is_integer() for label in labels):
        return "numbers"
    return "classes" if width > 1 or (labels and set(labels) <= {0, 1}) else "numbers"


def _model_classes(target: Target, labels: list[Any], width: int) -> list[str] | None:
    """A Hugging Face model's own names, if they cover the labels. A backbone has placeholders that do not fit."""
    named = (getattr(getattr(part, "config", None), "id2label", None) for part in target.model.modules())
    names = next((mapping for mapping in named if isinstance(mapping, dict)), {})
    classes = [str(names[key]) for key in sorted(names, key=int)]
    wanted = {label.casefold() for label in labels if isinstance(label, str)}
    return classes if len(classes) == width > 1 and wanted <= {name.casefold() for name in classes} else None


def _sorted_classes(labels: list[Any], more_labels: Callable[[], Iterable[Any]], width: int) -> list[str] | None:
    """Names in sorted order, as class folders are usually numbered; only if all classes are there."""
    names = {label for label in labels if isinstance(label, str)}
    if not names:
        return None
    if len(names) < max(width, 2):
        names |= {str(_simplest(label)) for label in more_labels() if label is not None}
    if len(names) != max(width, 2):
        raise UserError(
            f"The labels are {len(names)} names, such as {min(names)!r}, and the model has {max(width, 2)} classes. "
            "List the names in the order of the model's outputs, as 'classes: [first, second, ...]'."
        )
    return sorted(names)


def _class_indices(labels: list[Any], classes: list[str] | None, count: int) -> list[Any]:
    if classes is not None and len(classes) != count:
        raise UserError(f"'classes' lists {len(classes)} names, and the model has {count} classes. List them all.")
    exact = {name: index for index, name in enumerate(classes or ())}
    places = {name.casefold(): index for name, index in exact.items()} | exact
    are_names = set(map(str, labels)) <= set(exact)
    indices = []
    for label in labels:
        if are_names or isinstance(label, str):
            index = places.get(str(label), places.get(str(label).casefold()))
            if index is None:
                raise UserError(f"The label {label!r} is not in 'classes'. {suggestion(label, list(exact))}")
        elif np.ndim(label) == 0 and float(label).is_integer() and 0 <= label < count:
            index = int(label)
        else:
            raise UserError(
                f"The label {label} is not one of the model's classes 0..{count - 1}. Number the labels from 0, "
                "or list them in the order of the model's outputs under 'classes'."
            )
        indices.append(index)
    return indices
