"""Profiling as tasks that any process with the model can do, a parcel of batches at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from abstraction import Abstraction, Layer, Trace, measure_ranges
from abstraction.pca import StreamingPCA
from abstraction.ranges import Ranges, merge_by_name
from abstraction.tracer import Signals
from fuzzer import parts
from fuzzer.data.source import in_groups
from fuzzer.engine.pace import Pace
from fuzzer.errors import UserError
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Runner
from fuzzer.model.target import Target
from fuzzer.setup.subject import Subject
from fuzzer.store.records import Batching, Sizes
from mutators import Batch

_Result = TypeVar("_Result")
_BATCHES_IN_PARCEL = 2


class Spread(Protocol):
    def __call__(self, tasks: Iterable[Callable[[Target], _Result]]) -> Iterator[_Result]: ...


def signals_of(runner: Runner, batch: Batch, names: Iterable[str], train: str | None) -> Iterator[Signals]:
    """`train` names the training data, if the batch is from there."""
    is_refused = True
    for signals in runner.signals(batch, list(names)):
        is_refused = False
        yield signals
    if is_refused and len(batch) > 1 and train is not None:
        reason = runner.run(batch[:1], []).errors.get(0, "its states are not finite")
        raise UserError(
            f"The model takes the seeds but not the inputs in {train}: {reason}. "
            "Give 'train' in the same form as 'seeds'."
        )


@dataclass(frozen=True)
class _Parcel:
    batches: list[Batch]
    example: Batch
    layer: Layer
    batching: Batching
    sizes: Sizes
    train: str | None

    def signals(self, target: Target, names: Iterable[str] = ()) -> Iterator[Signals]:
        example, device = self.example.to(target.device), target.device
        with torch.inference_mode(), full_precision():
            target.place_lengths(example)
            target.trace(self.layer, example)
            chunk = Pace.of(self.sizes, device.type, target.project.config.batch_size).chunk
            runner = Runner(target, example, self.batching, chunk)
            for batch in self.batches:
                yield from signals_of(runner, batch.to(device), names, self.train)

    def moments(self, target: Target) -> StreamingPCA:
        pca = StreamingPCA()
        for signals in self.signals(target):
            pca.add(signals["h"].vectors())
        return pca.about_zero()

    def projections(self, directions: Tensor, target: Target) -> list[Trace]:
        return [signals["h"].project(directions.to(target.device)).to("cpu") for signals in self.signals(target)]

    def ranges(self, settings: dict[str, Any], names: list[str], target: Target) -> dict[str, Ranges]:
        criteria = parts.uncalibrated_criteria(target.project.changed(**settings))
        signals = self.signals(target, {criteria[name].signal for name in names})
        measured = measure_ranges({name: criteria[name] for name in names}, signals)
        return {name: Ranges(*(part.cpu() for part in ranges)) for name, ranges in measured.items()}


class SpreadProfiler:
    def __init__(self, subject: Subject, batches: Callable[[], Iterator[Batch]], spread: Spread) -> None:
        self._subject, self._batches, self._spread = subject, batches, spread

    def fit(self) -> Abstraction:
        grid, device = self._subject.project.config.grid, self._subject.target.device
        pca = reduce(StreamingPCA.merged, self._spread(parcel.moments for parcel in self._parcels()), StreamingPCA())
        directions = pca.components(grid.components)
        projected = self._spread(partial(parcel.projections, directions) for parcel in self._parcels())
        traces = (trace.to(device) for traces in projected for trace in traces)
        return Abstraction.of_projections(directions.to(device), traces, grid.partitions)

    def measure(self, names: list[str]) -> dict[str, Ranges]:
        settings = {"guide": self._subject.project.config.guide}
        total = merge_by_name(self._spread(partial(each.ranges, settings, names) for each in self._parcels() if names))
        return {name: Ranges(*(part.to(self._subject.target.device) for part in total[name])) for name in names}

    def _parcels(self) -> Iterator[_Parcel]:
        subject, train = self._subject, self._subject.sources.get("train")
        how = (subject.runner.example.to("cpu"), subject.target.layer, subject.runner.batching, subject.sizes)
        for batches in in_groups(self._batches(), _BATCHES_IN_PARCEL):
            yield _Parcel([batch.to("cpu") for batch in batches], *how, train.name if train else None)
