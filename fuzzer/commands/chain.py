"""The abstraction's Markov chain, for other programs or as a picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from fuzzer.analysis.bench import Bench, subject_for_analysis
from fuzzer.parts import as_user_errors
from fuzzer.pictures.chain import draw_chain, require_picture
from fuzzer.store.records import AbstractionSize
from fuzzer.writing import require_free, write_whole


def chain(
    config: str | Path | Mapping[str, Any], out: str | Path, *, set: Mapping[str, Any] | None = None
) -> AbstractionSize:
    """Writes `out` as JSON if it is named so, and otherwise as a picture."""
    path = Path(out)
    require_free(path)
    if path.suffix.lower() != ".json":
        require_picture(path, "or .json ")
    with as_user_errors():
        markov = Bench(subject_for_analysis(config, set)).abstraction.chain
    if path.suffix.lower() == ".json":
        states = {"cell": markov.cells, "visits": markov.visits, "starts": markov.starts}
        sources, destinations = markov.transitions.T
        transitions = {"from": sources, "to": destinations, "count": markov.counts, "probability": markov.probabilities}
        write_whole(path, msgspec.json.encode({"states": _records(states), "transitions": _records(transitions)}))
    else:
        draw_chain(
            *(part.cpu().numpy() for part in (markov.cells, markov.visits, markov.transitions, markov.counts)),
            path=path,
        )
    return AbstractionSize(len(markov.cells), len(markov.transitions))


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
