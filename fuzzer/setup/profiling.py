"""Builds a model's abstraction, or takes it from the cache."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError

from abstraction import Abstraction, Trace
from fuzzer.engine.pace import Pace
from fuzzer.errors import UserError
from fuzzer.model.precision import full_precision
from fuzzer.parts import build_criteria
from fuzzer.search.random import random_mutants
from fuzzer.setup.subject import Subject
from fuzzer.store.records import FORMAT_VERSION
from mutators import Batch, Items
from mutators.batch import batchable

_log = logging.getLogger("tracefuzz")

# Without training data: as many mutants as a CPU runs in a few seconds, within these bounds.
_WORK_FOR_MUTANTS = 1e11
_FEWEST_MUTANTS, _MOST_MUTANTS, _MOST_MUTANTS_PER_SEED = 200, 50_000, 200
_WIDTH_TRIED = 64


def load_or_fit(subject: Subject) -> Abstraction:
    try_profiling(subject)
    if "train" not in subject.sources:
        _log.warning("There is no 'train', so the abstraction is built from the seeds and random mutants of them.")
    with torch.inference_mode(), full_precision():
        path = user_cache_path("tracefuzz") / "profiles" / f"{_cache_key(subject)}.safetensors"
        with suppress(OSError, SafetensorError):
            abstraction = Abstraction.from_bytes(path.read_bytes(), subject.target.device)
            _log.info("Using the cached profile.")
            return abstraction
        _log.info(f"Profiling layer {subject.target.layer.name!r}...")
        abstraction = fit(subject)
    with suppress(OSError):  # The cache only saves time.
        _write_atomically(path, abstraction.to_bytes())
    return abstraction


def fit(subject: Subject) -> Abstraction:
    grid = subject.project.config.grid
    return Abstraction.fit(lambda: _batches(subject), grid.components, grid.partitions, partial(_traces, subject))


def try_profiling(subject: Subject) -> None:
    """Raises what profiling and building the criteria would, from a few inputs only."""
    grid = subject.project.config.grid
    with torch.inference_mode():
        first = next(_batches(subject, most=4), None)
        if first is None:
            raise UserError(f"{subject.sources['train'].name} holds no inputs. Give some, or leave out 'train'.")
        traces = [Trace(trace.states[..., :_WIDTH_TRIED], trace.lengths) for trace in _traces(subject, first)]
        build_criteria(subject.project, Abstraction.fit(lambda: traces, grid.components, grid.partitions))


def _traces(subject: Subject, batch: Batch) -> Iterator[Trace]:
    is_refused = True
    for trace in subject.runner.traces(batch):
        is_refused = False
        yield trace
    if is_refused and len(batch) > 1 and "train" in subject.sources:
        reason = subject.runner.run(batch[:1], []).errors.get(0, "its states are not finite")
        raise UserError(
            f"The model takes the seeds but not the inputs in {subject.sources['train'].name}: "
            f"{reason}. Give 'train' in the same form as 'seeds'."
        )


def _batches(subject: Subject, most: int | None = None) -> Iterator[Batch]:
    config, mutator, device = subject.project.config, subject.mutator, subject.target.device
    size = most or max(Pace.of(subject.sizes, device.type, config.batch_size).batch, 32)
    if "train" in subject.sources:
        for block in subject.sources["train"].blocks(size, config):
            yield from _as_batches(block.items, device)
        return
    yield from _as_batches(mutator.originals[:most], device)
    seeds = len(mutator.originals)
    count = max(int(_WORK_FOR_MUTANTS / subject.sizes.work), min(seeds, _FEWEST_MUTANTS))
    count = min(count, _MOST_MUTANTS_PER_SEED * seeds, _MOST_MUTANTS)
    generator = torch.Generator(device).manual_seed(0)
    for start in range(0, count, size):
        recipes = random_mutants(mutator, generator, min(size, count - start))
        yield from (mutator.render(recipes[rows]) for rows in mutator.groups(recipes))


def _as_batches(items: Items, device: torch.device) -> Iterator[Batch]:
    groups = batchable(items)
    for rows in groups:
        yield Batch.of(items if len(groups) == 1 else [items[row] for row in rows], device)


def _cache_key(subject: Subject) -> str:
    config, prints = subject.project.config, subject.fingerprints
    data = prints.get("train") or (
        prints["seeds"],
        config.kind,
        config.mutation,
        subject.mutator.material,
        [s.position for s in subject.seeds],
    )
    reading = (config.channels, config.size, config.frames, config.sample_rate)
    facts = (FORMAT_VERSION, prints["weights"], data, reading, subject.target.layer.name, config.grid)
    digest = hashlib.sha256(repr((*facts, subject.target.device.type)).encode())
    # The weights do not tell whether the model's code or its preprocessing changed; what it computes does.
    first = next(_batches(subject, most=2))
    for trace in islice(subject.runner.traces(first), 2):
        digest.update(trace.vectors().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.partial")
    unfinished.write_bytes(data)
    unfinished.replace(path)
