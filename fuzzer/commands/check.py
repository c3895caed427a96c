"""Says what a campaign would fuzz and trace, or what is wrong, without starting one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from fuzzer.config import read_config
from fuzzer.parts import as_user_errors
from fuzzer.project import Project
from fuzzer.setup.profiling import try_profiling
from fuzzer.setup.subject import load_subject
from fuzzer.store.records import Batching
from mutators import Batch

# A few seconds on a CPU.
_MOST_WORK = 2e11


class TraceableLayer(Struct):
    name: str
    type: str
    steps: int
    """For a fairly short seed."""
    width: int


class Check(Struct, kw_only=True):
    kind: str
    device: str
    seeds: int
    seeds_left_out: int
    seeds_untried: int
    """A slow model is tried on a sample of the seeds only."""
    labelled: bool
    reading: dict[str, Any]
    """How files are decoded: whichever of channels, size and sample_rate apply."""
    oracle: str
    outputs: int | None
    """How many scores or numbers the model gives for an input."""
    tolerance: float | None
    classes: list[str] | None
    layer: str
    layers: list[TraceableLayer]
    batching: Batching
    operators: list[str]
    remarks: list[str]
    """On the budget; for a table, how far each feature moves."""
    mutation: dict[str, Any]
    search: dict[str, Any]


def check(config: str | Path | Mapping[str, Any], *, set: Mapping[str, Any] | None = None) -> Check:
    """Does all that `run` does before it profiles, and raises the same errors."""
    with as_user_errors():
        subject = load_subject(Project(*read_config(config, set or {})), _MOST_WORK)
        try_profiling(subject)
    resolved, mutator = subject.project.config, subject.mutator
    outputs = subject.target.outputs(Batch.of(mutator.originals[:1], subject.target.device))
    return Check(
        kind=resolved.kind,
        device=str(subject.target.device),
        seeds=len(subject.seeds),
        seeds_left_out=subject.seeds_left_out,
        seeds_untried=subject.seeds_untried,
        labelled=subject.is_labelled,
        reading=resolved.model_dump(include={"channels", "size", "sample_rate"}, exclude_none=True),
        oracle="disagreement" if resolved.peers else str(resolved.oracle),
        outputs=None if isinstance(outputs, list) else outputs.shape[1] // (1 + len(resolved.peers)),
        tolerance=resolved.tolerance,
        classes=resolved.classes,
        layer=subject.target.layer.name,
        layers=[TraceableLayer(layer.name, layer.type_name, layer.steps, layer.width) for layer in subject.layers],
        batching=subject.runner.batching,
        operators=mutator.operators_in_use(),
        remarks=mutator.remarks(),
        mutation=resolved.mutation,
        search=resolved.search,
    )
