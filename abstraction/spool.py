"""Traces set aside on disk, to be read again."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from types import TracebackType

import safetensors.torch
import torch

from abstraction.trace import Trace

_MOST_BYTES_IN_MEMORY = 64 * 2**20
_VALUES_PER_BLOCK = 2**19


class Spool:
    """Takes narrow traces batch by batch and replays them in larger blocks."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115 - closed by __exit__
        self._sizes: list[int] = []
        self._pending: list[Trace] = []
        self._pending_values = 0
        self._device = torch.device("cpu")

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, stack: TracebackType | None) -> None:
        self._file.close()

    def append(self, trace: Trace) -> None:
        self._device = trace.states.device
        self._pending.append(trace)
        self._pending_values += trace.states.numel()
        if self._pending_values >= _VALUES_PER_BLOCK:
            self._flush()

    def __iter__(self) -> Iterator[Trace]:
        self._flush()
        self._file.seek(0)
        for size in self._sizes:
            block = safetensors.torch.load(self._file.read(size))
            lengths = block["lengths"].to(self._device) if "lengths" in block else None
            yield Trace(block["states"].to(self._device).permute(1, 2, 0), lengths)

    def _flush(self) -> None:
        if not self._pending:
            return
        trace = Trace.concatenate(self._pending)
        block = {"states": trace.states.permute(2, 0, 1).contiguous()}
        if trace.lengths is not None:
            block["lengths"] = trace.lengths
        self._sizes.append(self._file.write(safetensors.torch.save(block)))
        self._pending, self._pending_values = [], 0
