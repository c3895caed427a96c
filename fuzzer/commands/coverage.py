"""A test suite's coverage, what it lacks, and how few of its inputs would do."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from abstraction.suites import distil as distil_rows
from fuzzer.analysis.bench import Bench, subject_for_analysis
from fuzzer.analysis.inputs import Subset
from fuzzer.config import Config, criterion_name, suggestion
from fuzzer.data import indexed
from fuzzer.data.sheet import as_text
from fuzzer.data.source import Source
from fuzzer.errors import UserError
from fuzzer.parts import as_user_errors
from fuzzer.store.records import AbstractionSize
from fuzzer.writing import appearing_whole, require_free, write_whole

_EXAMPLES = 3


class Suite(Struct):
    inputs: int
    coverage: dict[str, float]


class Comparison(Suite):
    """Of another suite."""

    together: dict[str, float]
    only_first: dict[str, int]
    """By criterion, the features that the other suite lacks."""
    only_other: dict[str, int]


class Coverage(Suite):
    abstraction: AbstractionSize
    uncovered: dict[str, int]
    """By criterion, the features that are not reached."""
    by: list[str]
    """The criteria that the suite was distilled by, and whose uncovered features were listed."""
    against: Comparison | None = None
    distilled: Suite | None = None


def coverage(
    config: str | Path | Mapping[str, Any],
    inputs: str | Path,
    *,
    criteria: Sequence[str] | None = None,
    against: str | Path | None = None,
    by: Sequence[str] | None = None,
    uncovered: str | Path | None = None,
    distil: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
) -> Coverage:
    """`inputs` and `against` are what `seeds` could name, or a campaign, which stands for its queue.

    `uncovered` is a CSV file to list the missing features in, and `distil` an `.npz` file or a folder for a minimal
    suite. Both go `by` some criteria: by default, those that guide.
    """
    for path in filter(None, (uncovered, distil)):
        require_free(Path(path))
    with as_user_errors():
        subject = subject_for_analysis(config, set)
        bench = Bench(
            subject, None if criteria is None else [criterion_name(name) for name in (*criteria, *(by or ()))]
        )
        guides = [name for name in subject.project.config.guide or () if bench.weights(name).any()]
        chosen = [criterion_name(name) for name in by or guides or ["bscov"]]
        if unknown := [name for name in chosen if name not in bench.criteria]:
            raise UserError(
                f"There is no criterion {unknown[0]!r} here. {suggestion(unknown[0], list(bench.criteria))}"
            )
        source, other = bench.open(inputs), None if against is None else bench.open(against)
        count, reached = bench.reached(source)
        chain = bench.abstraction.chain
        missing = {name: int((~mask & (bench.weights(name) > 0)).sum()) for name, mask in reached.items()}
        size = AbstractionSize(len(chain.cells), len(chain.transitions))
        result = Coverage(count, bench.shares(reached), size, missing, chosen)
        if other is not None:
            result.against = _compared(bench, reached, other)
        if uncovered is not None:
            write_whole(Path(uncovered), _uncovered_table(bench, {name: reached[name] for name in chosen}))
        if distil is not None:
            kept = Subset(source, distil_rows(bench.table(source, chosen)))
            if not kept.rows:
                raise UserError(f"These inputs reach nothing of {', '.join(chosen)}, so there is nothing to keep.")
            count, reached = bench.reached(kept)
            _write_suite(kept, subject.project.config, Path(distil))
            result.distilled = Suite(count, bench.shares(reached))
    return result


def _compared(bench: Bench, first: dict[str, Any], source: Source) -> Comparison:
    count, other = bench.reached(source)
    only = [
        {name: int((one[name] & ~two[name]).sum()) for name in first} for one, two in ((first, other), (other, first))
    ]
    together = bench.shares({name: first[name] | other[name] for name in first})
    return Comparison(count, bench.shares(other), together, only[0], only[1])


def _uncovered_table(bench: Bench, reached: dict[str, Any]) -> bytes:
    """The features that the most training inputs reach come first."""
    counts = {name: np.zeros(len(mask), np.int64) for name, mask in reached.items()}
    examples: dict[tuple[str, int], list[str]] = {}
    start, train = 0, bench.subject.sources.get("train")
    for block, tables in bench.tables(train, list(reached)) if train else ():
        for name, table in tables.items():
            by_feature = table.tocsc()
            more = np.diff(by_feature.indptr)
            for feature in np.flatnonzero(~reached[name] & (more > 0) & (counts[name] < _EXAMPLES)).tolist():
                rows = by_feature.indices[by_feature.indptr[feature] : by_feature.indptr[feature + 1]][:_EXAMPLES]
                examples.setdefault((name, feature), []).extend(block.names[row] or str(start + row) for row in rows)
            counts[name] += more
        start += len(block.labels)
    text = io.StringIO()
    sheet = csv.writer(text)
    sheet.writerow(
        ["criterion", "feature", "meaning", "training_inputs", *(f"example_{n + 1}" for n in range(_EXAMPLES))]
    )
    for name, mask in reached.items():
        features = np.flatnonzero(~mask & (bench.weights(name) > 0))
        for feature in features[np.argsort(-counts[name][features], kind="stable")].tolist():
            some = [*examples.get((name, feature), ()), *[""] * _EXAMPLES][:_EXAMPLES]
            sheet.writerow(
                map(as_text, [name, feature, bench.criteria[name].describe(feature), counts[name][feature], *some])
            )
    return text.getvalue().encode()


def _write_suite(suite: Subset, config: Config, path: Path) -> None:
    """In a form that `seeds` can name. `position` is each input's in the whole suite."""
    block, medium = suite.read_all(config), suite.medium
    form = replace(suite.form, sample_rate=config.sample_rate)
    is_labelled = None not in block.labels
    with appearing_whole(path) as partial:
        if path.suffix.lower() == ".npz":
            labels = {"y": np.array(block.labels)} if is_labelled else {}
            with partial.open("wb") as file:
                arrays = medium.to_arrays(list(block.items), form) | labels | {"position": np.array(suite.rows)}
                np.savez_compressed(file, allow_pickle=False, **arrays)
            return
        partial.mkdir()
        rows = [
            medium.write(item, partial / f"{position:06}", form) | {"label": label}
            for item, label, position in zip(block.items, block.labels, suite.rows, strict=True)
        ]
        (partial / indexed.FILE).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        with (partial / "index.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(as_text, row) for row in [rows[0], *(row.values() for row in rows)])
