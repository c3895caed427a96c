"""Labelled inputs to train on or to measure with."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from fuzzer import parts
from fuzzer.data.source import Source
from fuzzer.model.runner import Runner
from fuzzer.setup.labels import resolve_labels
from fuzzer.store.records import Answer
from mutators import Item

_MOST_BYTES, _BLOCK = 2**31, 1024


class Example(NamedTuple):
    input: Item
    label: Answer


def read_examples(source: Source, runner: Runner, without: Collection[bytes] = ()) -> list[Example]:
    """All of them, or an even sample if they would not fit in memory. `without` are digests to leave out.

    An input that has no label gets the model's answer.
    """
    target = runner.target
    kept: list[tuple[Item, object]] = []
    stride, seen, size = 1, 0, 0
    for block in source.blocks(_BLOCK, target.project.config):
        pairs = list(zip(block.items, block.labels, strict=True))[-seen % stride :: stride]
        kept += [(item if stride == 1 or isinstance(item, str) else item.copy(), label) for item, label in pairs]
        seen, size = seen + len(block.labels), size + sum(np.asarray(item).nbytes for item, _ in pairs)
        if size > _MOST_BYTES:
            kept, stride, size = kept[::2], 2 * stride, size // 2
    kept = [pair for pair in kept if digest(pair[0]) not in without]
    if not kept:
        return []
    items = [item for item, _ in kept]
    with torch.inference_mode():
        outputs = runner.run_items(items).outputs
        labels, _ = resolve_labels(target, [label for _, label in kept], outputs, tuple)
        oracle = parts.build_oracle(target.project, labels, outputs, target.device)
    return list(map(Example, items, oracle.expected))


def digest(item: Item) -> bytes:
    return hashlib.sha256(item.encode() if isinstance(item, str) else item.tobytes()).digest()


@torch.inference_mode()
def accuracy(runner: Runner, examples: Sequence[Example]) -> tuple[float, float | None]:
    """The share that the oracle passes; and for numbers, which pass within the tolerance, the mean absolute error."""
    target, labels = runner.target, [example.label for example in examples]
    execution = runner.run_items([example.input for example in examples])
    reference, error = execution.outputs, None
    if target.project.config.oracle == "numbers":
        reference = torch.tensor(labels, device=target.device).view(len(labels), -1)
        error = float((torch.as_tensor(execution.outputs) - reference).abs().nanmean())
    oracle = parts.build_oracle(target.project, labels, reference, target.device)
    everyone = torch.arange(len(labels), device=target.device)
    failed = oracle.verdict(execution.outputs, everyone, list(execution.errors)).failed
    return 1 - float(failed.double().mean()), error
