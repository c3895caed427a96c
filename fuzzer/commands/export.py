"""Writes a campaign's failures, or its queue, as ordinary files."""

import csv
import functools
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fuzzer.data.media import MEDIA
from fuzzer.data.sheet import as_text
from fuzzer.errors import UserError
from fuzzer.gate import marks, suite
from fuzzer.project import project_root
from fuzzer.store.campaign import Reader, present_campaign
from fuzzer.store.records import Form, Manifest, Test, unpack
from fuzzer.writing import appearing_whole, require_free

_Tests = list[tuple[int, Test]]
_OWN_COLUMNS = {"seed", "label", "predicted", "label_name", "predicted_name", "id", "recipe", "distance"}
_OWN_COLUMNS |= {"coverage_delta", "original_predicted", "original", "error", "fault"}


class Export(msgspec.Struct):
    path: str
    exported: int


def export(campaign: str | Path, out: str | Path, *, queue: bool = False, address: str | None = None) -> Export:
    """Writes `out` as an `.npz` file if it is named so, and otherwise as a folder. It overwrites nothing.

    Failures come fault by fault, the smallest first; the queue comes in the order of finding.
    """
    path = Path(out)
    is_archive = path.suffix.lower() == ".npz"
    if path.suffix.lower() in (".csv", ".json", ".jsonl", ".npy", ".zip"):
        raise UserError(
            f"Cannot write {path.suffix} files. Export to NAME.npz, or to a folder, which gets an index.csv."
        )
    require_free(path)
    if address is not None:
        from fuzzer.cluster.remote import head_node

        with head_node(address) as head, appearing_whole(path) as partial:
            there = partial.with_suffix(path.suffix if is_archive else "")
            exported = head.fetch(functools.partial(export, queue=queue), campaign, there).exported
            there.rename(partial)
            if (partial / suite.FILE).is_file():
                # The project's place over there means nothing here; it is most likely where the user is.
                setting = msgspec.json.decode((partial / suite.FILE).read_bytes()) | {
                    "root": os.path.relpath(".", path)
                }
                (partial / suite.FILE).write_bytes(msgspec.json.format(msgspec.json.encode(setting)))
        return Export(str(path), exported)
    with present_campaign(Path(campaign)) as reader, appearing_whole(path) as partial:
        tests = list(reader.tests("queue" if queue else "failures"))
        if not queue:
            tests.sort(key=lambda entry: (entry[1].origin, entry[1].outcome, entry[1].distance))
        (_write_archive if is_archive else _write_folder)(reader, tests, partial)
        if not is_archive and not queue:
            _write_for_replay(reader, tests, partial, Path(campaign), path)
    return Export(str(path), len(tests))


def _columns(manifest: Manifest, test: Test) -> dict[str, Any]:
    seed = manifest.seeds[test.origin]
    return {"seed": seed.position, "label": seed.label, "predicted": test.predicted}


def _write_archive(reader: Reader, tests: _Tests, path: Path) -> None:
    manifest = reader.manifest()
    # With no tests, the first original gives the empty arrays their shapes and types.
    rows = tests or [next(reader.tests("queue"))]
    items = [unpack(reader.input(number)) for number, _ in rows]
    arrays = MEDIA[manifest.form.medium].to_arrays(items, manifest.form)
    columns = [_columns(manifest, test) for _, test in rows]
    answered: Any = next(reader.tests("queue"))[1].predicted
    blank = {int: -1, str: ""}.get(type(answered), np.full(np.shape(answered), np.nan))
    for name in ("seed", "label", "predicted"):
        arrays[name] = np.array([blank if row[name] is None else row[name] for row in columns])
    with path.open("wb") as file:
        np.savez_compressed(
            file,
            allow_pickle=False,
            **{name: array[: len(tests)] if array.ndim else array for name, array in arrays.items()},
        )


def _write_folder(reader: Reader, tests: _Tests, folder: Path) -> None:
    manifest = reader.manifest()
    medium, classes = MEDIA[manifest.form.medium], manifest.config["classes"]
    names = ["label_name", "predicted_name"] if classes else []
    form = _exported_form(manifest)
    inputs = [medium.column] if medium.column else form.features
    answers = [test.predicted for test in reader.originals()]
    folder.mkdir()
    with (
        (folder / "index.csv").open("w", encoding="utf-8", newline="") as sheet,
        (folder / "index.jsonl").open("wb") as lines,
    ):
        header = [*inputs, "seed", "label", "predicted", *names]
        table = csv.writer(sheet)
        table.writerow(map(as_text, header))
        for number, test in tests:
            row = _columns(manifest, test)
            stem = folder / f"seed{row['seed']:04}-{number:06}"
            row = medium.write(unpack(reader.input(number)), stem, form) | row
            for name in names:
                index = row[name.removesuffix("_name")]
                row[name] = classes[index] if isinstance(index, int) else None
            table.writerow(as_text(row[name]) for name in header)
            row |= {"id": number, "recipe": test.recipe, "distance": test.distance, "coverage_delta": test.delta}
            row["original_predicted"] = answers[test.origin]
            extras = {"original": manifest.seeds[test.origin].name, "error": test.error}
            extras["fault"] = None if test.outcome is None else marks.fault_name(row["seed"], test.outcome)
            lines.write(msgspec.json.encode(row | {key: text for key, text in extras.items() if text}) + b"\n")


def _exported_form(manifest: Manifest) -> Form:
    """A feature must not be overwritten by the index's own column of the same name."""
    features = tuple(f"x.{name}" if name in _OWN_COLUMNS else name for name in manifest.form.features)
    return msgspec.structs.replace(manifest.form, features=features)


def _write_for_replay(reader: Reader, tests: _Tests, folder: Path, campaign: Path, destination: Path) -> None:
    manifest = reader.manifest()
    root = os.path.relpath(project_root(manifest, campaign).resolve(), destination.resolve())
    setting = suite.setting_of(reader, manifest, {test.origin for _, test in tests}, root, _exported_form(manifest))
    (folder / suite.FILE).write_bytes(msgspec.json.format(msgspec.json.encode(setting)))
    if given := marks.read_marks(campaign):
        (folder / marks.FILE).write_bytes(marks.encode_marks(given))
