"""Runs batches of any size: in chunks that fit, and so that one bad input does not spoil the others."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from abstraction import Trace
from abstraction.activation import whole
from abstraction.criterion import Summariser
from abstraction.tracer import Signals
from fuzzer.errors import explain
from fuzzer.model.calling import Outputs
from fuzzer.model.gradients import Objective
from fuzzer.model.precision import full_precision
from fuzzer.model.target import Target
from fuzzer.store.records import Batching
from mutators import Batch, Items
from mutators.batch import batchable

# Larger chunks of unequal inputs lose more to padding than they gain.
_MOST_PADDED_ON_CPU, _MOST_PADDING = 128, 0.15
# A CPU's kernels are compiled for each new batch size, which takes longer than running a small model.
_ROUND_SIZE = 128


class Reading(NamedTuple):
    """What to keep of one signal."""

    signal: str = "h"
    summarise: Summariser = whole


@dataclass
class Execution:
    """What the model made of a batch."""

    outputs: Outputs
    summaries: list[Trace] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    """By row, what the model raised. Such a row's output is blank and its summaries are empty."""
    gradients: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> "Execution":
        listed = rows.tolist() if self.errors or isinstance(self.outputs, list) else []
        return Execution(
            [self.outputs[row] for row in listed]
            if isinstance(self.outputs, list)
            else self.outputs.index_select(0, rows),
            [summary[rows] for summary in self.summaries],
            {place: self.errors[row] for place, row in enumerate(listed) if row in self.errors},
            None if self.gradients is None else self.gradients.index_select(0, rows),
        )

    @staticmethod
    def concatenate(parts: Sequence["Execution"]) -> "Execution":
        if len(parts) == 1:
            return parts[0]
        errors: dict[int, str] = {}
        start = 0
        for part in parts:
            errors |= {start + row: error for row, error in part.errors.items()}
            start += len(part.outputs)
        tensors = [part.outputs for part in parts if isinstance(part.outputs, Tensor)]
        texts = [text for part in parts if isinstance(part.outputs, list) for text in part.outputs]
        summaries = [Trace.concatenate(traces) for traces in zip(*(part.summaries for part in parts), strict=True)]
        gradients = [part.gradients for part in parts if part.gradients is not None]
        width = max((each.shape[2] for each in gradients), default=0)
        joined = torch.cat([widened(each, width) for each in gradients]) if gradients else None
        return Execution(torch.cat(tensors) if tensors else texts, summaries, errors, joined)


def widened(gradients: Tensor, width: int) -> Tensor:
    return gradients if gradients.shape[2] == width else pad(gradients, (0, width - gradients.shape[2]))


class Runner:
    def __init__(self, target: Target, example: Batch, batching: Batching, chunk: int) -> None:
        """`example` starts with an input that the model is known to take."""
        self.target = target
        self.chunk = 1 if batching == "alone" else chunk
        self.example = example[:1]
        self.batching = batching

    @property
    def _is_mixed(self) -> bool:
        return self.batching == "padded"

    def run(self, batch: Batch, readings: Sequence[Reading], objective: Objective | None = None) -> Execution:
        def step(chunk: Batch, rows: Sequence[int]) -> Execution:
            if objective is None and not readings:
                return Execution(self.target.outputs(chunk))
            if objective is None:
                (outputs, traces), gradients = self.target.run(chunk, signals, self._is_mixed), None
            else:
                values = partial(objective.values, torch.tensor(rows, device=self.target.device))
                outputs, traces, gradients = self.target.differentiate(chunk, signals, values, self._is_mixed)
            return Execution(outputs, [summarise(traces[signal]) for signal, summarise in readings], {}, gradients)

        signals = list(dict.fromkeys(reading.signal for reading in readings))
        order: list[int] = []
        parts: list[Execution] = []
        with self.target.running():
            for rows in self.chunks(batch):
                parts += self._isolating(
                    batch[rows], step, range(len(batch))[rows] if isinstance(rows, slice) else rows
                )
                order += [] if isinstance(rows, slice) else rows
        execution = Execution.concatenate(parts)
        return execution[torch.tensor(order, device=self.target.device).argsort()] if order else execution

    def run_items(self, items: Items, readings: Sequence[Reading] = ()) -> Execution:
        """For inputs of any sizes, in their order."""
        groups, device = batchable(items), self.target.device
        if len(groups) == 1:
            return self.run(Batch.of(items, device), readings)
        batches = (Batch.of([items[row] for row in rows], device) for rows in groups)
        execution = Execution.concatenate([self.run(batch, readings) for batch in batches])
        return execution[torch.tensor([row for rows in groups for row in rows], device=device).argsort()]

    def run_alone(self, batch: Batch) -> Execution:
        """Each input by itself, untraced and in full precision: as a user's own script would run it."""

        def step(single: Batch, rows: Sequence[int]) -> Execution:
            return Execution(self.target.outputs(single))

        with full_precision(), self.target.running():
            parts = [self._isolating(batch[row : row + 1], step)[0] for row in range(len(batch))]
        return Execution.concatenate(parts)

    def blank(self, readings: Sequence[Reading], error: str) -> Execution:
        """What stands for an input that the model could not finish."""
        return _blank(self.run(self.example, readings), error)

    def signals(self, batch: Batch, names: Collection[str] = ()) -> Iterator[Signals]:
        """Whole signals, chunk by chunk and in any order. Inputs that raise, or give NaN, are left out."""

        def step(chunk: Batch, rows: Sequence[int]) -> Execution:
            outputs, traces = self.target.run(chunk, names, self._is_mixed)
            return Execution(outputs, [traces[name] for name in wanted])

        wanted = list(dict.fromkeys(["h", *names]))
        for rows in self.chunks(batch):
            for part in self._isolating(batch[rows], step):
                trace, errors = part.summaries[0], part.errors
                if not trace.states.sum().isfinite():
                    part = part[(trace.states.isfinite().all(2) | ~trace.mask).all(1).nonzero()[:, 0]]
                if len(part.outputs) and not errors:
                    yield dict(zip(wanted, part.summaries, strict=True))

    def chunks(self, batch: Batch) -> Iterator[slice | list[int]]:
        if self.chunk == 1 or batch.has_one_shape:
            yield from self._slices(len(batch))
            return
        if isinstance(batch.values, list):
            # The model may count words or letters; this follows both.
            lengths = [len(text) + 12 * text.count(" ") for text in batch.values]
        else:
            assert batch.lengths is not None
            lengths = batch.lengths.tolist()
        # Longest first: similar lengths waste least on padding, and packing may insist on this order.
        order = sorted(range(len(batch)), key=lengths.__getitem__, reverse=True)
        if self.batching == "equal":
            groups: dict[Hashable, list[int]] = defaultdict(list)
            for row in order:
                groups[self._size_key(batch, row, lengths[row])].append(row)
            runs = list(groups.values())
        else:
            runs = list(_alike(order, lengths, self.chunk)) if self.target.device.type == "cpu" else [order]
        yield from (rows[part] for rows in runs for part in self._slices(len(rows)))

    def _slices(self, count: int) -> Iterator[slice]:
        stop = 0
        while stop < count:
            # The chunk may shrink from one slice to the next.
            size = min(self.chunk, count - stop)
            if self.target.device.type == "cpu" and _ROUND_SIZE < size < self.chunk:
                size -= size % _ROUND_SIZE
            start, stop = stop, stop + size
            yield slice(start, stop)

    def _size_key(self, batch: Batch, row: int, length: int) -> Hashable:
        """Equal for inputs that need no padding beside each other."""
        if not isinstance(batch.values, list):
            return length
        if not self.target.has_preprocess:
            return length, len(batch.values[row].split())
        try:
            return self.target.prepare(batch[row : row + 1]).shapes()
        except Exception:  # It will raise again in a chunk of its own, and be reported there.
            return row

    def _isolating(
        self, batch: Batch, step: Callable[[Batch, Sequence[int]], Execution], rows: Sequence[int] = ()
    ) -> list[Execution]:
        """Halves a chunk that raises until the inputs to blame stand alone."""
        try:
            return [step(batch, rows)]
        except Exception as error:
            message, is_out_of_memory = explain(error), _is_out_of_memory(error)
            if is_out_of_memory and len(batch) == 1:
                raise
        if len(batch) == 1:
            # A model that now raises on a good input as well is broken itself, and that ends the campaign.
            return [_blank(step(self.example, rows), message)]
        half = (len(batch) + 1) // 2
        if is_out_of_memory:
            self.chunk = min(self.chunk, half)
        return self._isolating(batch[:half], step, rows[:half]) + self._isolating(batch[half:], step, rows[half:])


def _alike(order: list[int], lengths: list[int], chunk: int) -> Iterator[list[int]]:
    """Cuts the rows, which come longest first, wherever the padding would cost more than another forward pass."""
    start, most = 0, min(chunk, _MOST_PADDED_ON_CPU)
    while start < len(order):
        rows, longest = order[start : start + most], lengths[order[start]]
        padding = accumulate(longest - lengths[row] for row in rows)
        size = bisect_right(list(padding), longest * most * _MOST_PADDING)
        size -= size % 16 if 16 < size < len(rows) else 0
        yield rows[:size]
        start += size


def _blank(good: Execution, error: str) -> Execution:
    outputs = [""] if isinstance(good.outputs, list) else torch.full_like(good.outputs, torch.nan)
    summaries = [Trace(summary.states, torch.zeros_like(summary.steps)) for summary in good.summaries]
    return Execution(outputs, summaries, {0: error}, None if good.gradients is None else good.gradients * 0)


def _is_out_of_memory(error: Exception) -> bool:
    # torch's CPU allocator, cuDNN and cuBLAS raise plain RuntimeErrors.
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)
