"""Failures with all that is needed to judge them again, from a campaign or from an exported folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from fuzzer.data.indexed import read_index
from fuzzer.data.media import MEDIA
from fuzzer.data.source import reading
from fuzzer.errors import UserError
from fuzzer.gate.marks import ERRORS, fault_name
from fuzzer.project import project_root
from fuzzer.store.campaign import Reader, has_store, read_campaign
from fuzzer.store.records import CRASHED, FORMAT_VERSION, HUNG, Answer, Batching, Form, Manifest, Value, unpack

if TYPE_CHECKING:
    from mutators import Item

FILE = "replay.json"
# What it takes to run and judge the model. The rest of a configuration stays out of a folder that may be published.
_KEYS = {"model", "weights", "peers", "kind", "preprocess", "postprocess", "reset", "oracle", "tolerance", "classes"}
_KEYS |= {"sample_rate", "batch_size", "timeout", "probabilities"}


class Original(msgspec.Struct):
    label: Answer
    input: Value
    answer: Answer
    """The model's, at the time."""


class Setting(msgspec.Struct):
    format: int
    config: dict[str, Any]
    root: str
    """From the folder that holds this."""
    form: Form
    batching: Batching
    originals: dict[int, Original]
    """By their positions in the seeds."""


class Case(NamedTuple):
    number: int
    seed: int
    fault: str
    recipe: dict[str, Any]
    read: Callable[[], "Item"]

    @property
    def is_deadly(self) -> bool:
        """It once ended a worker's process."""
        return self.fault.partition(":")[2] in (ERRORS[CRASHED], ERRORS[HUNG])


@dataclass(frozen=True)
class Suite:
    setting: Setting
    root: Path
    workdir: Path
    cases: list[Case]


def setting_of(reader: Reader, manifest: Manifest, origins: set[int], root: str, form: Form) -> Setting:
    config = {key: value for key, value in manifest.config.items() if key in _KEYS}
    answers = [test.predicted for test in reader.originals()]
    seeds = ((origin, manifest.seeds[origin]) for origin in sorted(origins))
    originals = {seed.position: Original(seed.label, reader.input(origin), answers[origin]) for origin, seed in seeds}
    return Setting(FORMAT_VERSION, config, root, form, manifest.batching, originals)


@contextmanager
def open_suite(folder: Path) -> Iterator[Suite]:
    if has_store(folder):
        with read_campaign(folder) as reader:
            yield _stored(reader, folder)
    elif (folder / FILE).is_file():
        yield _exported(folder)
    else:
        raise UserError(
            f"{folder} holds neither a campaign nor a {FILE}. Give a campaign's folder, "
            "or one that 'tracefuzz export' has written its failures to."
        )


def select(suite: Suite, names: Sequence[str], folder: Path) -> list[Case]:
    wanted = {str(name) for name in ([names] if isinstance(names, str) else names)}
    if unknown := wanted - {name for case in suite.cases for name in (case.fault, str(case.number))}:
        example = f", such as {suite.cases[0].fault}" if suite.cases else ""
        raise UserError(f"{folder} has no fault or failure {min(unknown)!r}. Give a name from its report{example}.")
    return [case for case in suite.cases if case.fault in wanted or str(case.number) in wanted]


def _stored(reader: Reader, folder: Path) -> Suite:
    def read(number: int) -> "Item":
        return unpack(reader.input(number))

    manifest, cases, origins = reader.manifest(), [], set()
    for number, test in reader.tests("failures"):
        seed = manifest.seeds[test.origin].position
        origins.add(test.origin)
        cases.append(Case(number, seed, fault_name(seed, test.outcome), test.recipe, partial(read, number)))
    setting = setting_of(reader, manifest, origins, "", manifest.form)
    return Suite(setting, project_root(manifest, folder), Path(manifest.workdir), cases)


def _exported(folder: Path) -> Suite:
    advice = "Export the campaign again."
    with reading(folder / FILE, advice):
        setting = msgspec.json.decode((folder / FILE).read_bytes(), type=Setting)
        medium = MEDIA[setting.form.medium]
    if setting.format > FORMAT_VERSION:
        raise UserError(f"{folder} has format {setting.format}, which is newer than this tracefuzz. Upgrade it.")

    def read(row: dict[str, Any], original: Value) -> "Item":
        with reading(folder / str(row.get("path", "index.jsonl")), "Restore it, or remove its line from index.jsonl."):
            return medium.read_back(row, folder, setting.form, unpack(original))

    with reading(folder / "index.jsonl", advice):
        rows = read_index(folder)
        readers = (partial(read, row, setting.originals[row["seed"]].input) for row in rows)
        cases = [Case(r["id"], r["seed"], r["fault"], r["recipe"], each) for r, each in zip(rows, readers, strict=True)]
    return Suite(setting, (folder / setting.root).resolve(), Path.cwd(), cases)
