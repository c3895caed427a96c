"""Builds a model's abstraction, or takes it from the cache."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError

from abstraction import Abstraction, Calibrated, Trace, measure_ranges
from abstraction.ranges import Ranges
from abstraction.tracer import Signals
from fuzzer.engine.pace import Pace
from fuzzer.errors import ONCE, CampaignError, UserError, blaming_own_parts
from fuzzer.model.precision import full_precision
from fuzzer.parts import build_criteria, uncalibrated_criteria
from fuzzer.search.random import random_mutants
from fuzzer.setup.spreading import Spread, SpreadProfiler, signals_of
from fuzzer.setup.subject import Subject, require_fit_search
from fuzzer.store.records import FORMAT_VERSION
from fuzzer.writing import write_whole
from mutators import Batch, Items
from mutators.batch import batchable

_log = logging.getLogger("tracefuzz")

# Without training data: as many mutants as a CPU runs in a few seconds, within these bounds.
_WORK_FOR_MUTANTS = 1e11
_FEWEST_MUTANTS, _MOST_MUTANTS, _MOST_MUTANTS_PER_SEED = 200, 50_000, 200
_WIDTH_TRIED = 64


def load_or_fit(subject: Subject, spread: Spread | None = None) -> Abstraction:
    """`spread` has other processes do the work."""
    if "train" not in subject.sources:
        _log.warning(
            "There is no 'train', so the abstraction is built from the seeds and random mutants of them.", extra=ONCE
        )
    with torch.inference_mode(), full_precision():
        path = user_cache_path("tracefuzz") / "profiles" / f"{_cache_key(subject)}.safetensors"
        abstraction = None
        with suppress(OSError, SafetensorError):
            abstraction = Abstraction.from_bytes(path.read_bytes(), subject.target.device)
            _log.info("Using the cached profile.")
        # The cache holds the ranges of every criterion that was ever asked for, each under its settings.
        criteria, known = uncalibrated_criteria(subject.project), abstraction.ranges if abstraction else {}
        keys = {name: _ranges_key(subject, name, criterion) for name, criterion in criteria.items()}
        missing = {name: criterion for name, criterion in criteria.items() if keys[name] not in known}
        if abstraction is None or missing:
            _log.info(f"Profiling layer {subject.target.layer.name!r}...")
            others = spread and SpreadProfiler(subject, partial(_batches, subject), spread)
            measured = others.measure(list(missing)) if others else _measure(subject, missing, _batches(subject))
            known = known | {keys[name]: ranges for name, ranges in measured.items()}
            abstraction = replace(abstraction or (others.fit() if others else fit(subject)), ranges=known)
            with suppress(CampaignError):  # The cache only saves time.
                write_whole(path, abstraction.to_bytes())
    return replace(abstraction, ranges={name: known[key] for name, key in keys.items()})


def fit(subject: Subject) -> Abstraction:
    grid = subject.project.config.grid
    return Abstraction.fit(lambda: _batches(subject), grid.components, grid.partitions, partial(_traces, subject))


@blaming_own_parts()
def try_profiling(subject: Subject) -> None:
    """Raises what profiling and building the criteria would, from a few inputs only."""
    grid = subject.project.config.grid
    with torch.inference_mode():
        first = next(_batches(subject, most=4), None)
        if first is None:
            raise UserError(f"{subject.sources['train'].name} holds no inputs. Give some, or leave out 'train'.")
        traces = [Trace(trace.states[..., :_WIDTH_TRIED], trace.lengths) for trace in _traces(subject, first)]
        ranges = _measure(subject, uncalibrated_criteria(subject.project), [first])
        # A window may lie beyond these few inputs, and yet within others.
        ranges = {name: each._replace(counts=each.counts.clamp(min=1e-9)) for name, each in ranges.items()}
        abstraction = replace(Abstraction.fit(lambda: traces, grid.components, grid.partitions), ranges=ranges)
        # A user's own weights are made for the real chain, and may not fit this small one.
        options = {
            name: {k: v for k, v in (given or {}).items() if not (k == "weights" and ":" in str(v))}
            for name, given in subject.project.config.criteria.items()
        }
        criteria = build_criteria(subject.project.changed(criteria=options), abstraction)
        require_fit_search(subject, criteria)


def _measure(subject: Subject, criteria: dict[str, Calibrated], batches: Iterable[Batch]) -> dict[str, Ranges]:
    names = {criterion.signal for criterion in criteria.values()}
    return measure_ranges(criteria, (signals for batch in batches for signals in _signals(subject, batch, names)))


def _ranges_key(subject: Subject, name: str, criterion: Calibrated) -> str:
    """Also of what it measures on two inputs, since a user's own criterion may have been edited."""
    config = subject.project.config
    sample = _measure(subject, {name: criterion}, islice(_batches(subject, most=2), 1))[name].total
    facts = (type(criterion).__qualname__, config.criteria.get(name), sample.tolist())
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _traces(subject: Subject, batch: Batch) -> Iterator[Trace]:
    return (signals["h"] for signals in _signals(subject, batch))


def _signals(subject: Subject, batch: Batch, names: Collection[str] = ()) -> Iterator[Signals]:
    train = subject.sources.get("train")
    return signals_of(subject.runner, batch, names, train.name if train else None)


def _batches(subject: Subject, most: int | None = None) -> Iterator[Batch]:
    config, device = subject.project.config, subject.target.device
    size = most or max(Pace.of(subject.sizes, device.type, config.batch_size).batch, 32)
    if "train" in subject.sources:
        for block in subject.sources["train"].blocks(size, config):
            yield from _as_batches(block.items, device)
        return
    mutator = subject.default_mutator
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
        subject.default_mutator.options.model_dump(mode="json"),
        subject.default_mutator.material,
        [s.position for s in subject.seeds],
    )
    reading = (config.channels, config.size, config.frames, config.sample_rate)
    facts = (FORMAT_VERSION, prints["weights"], data, reading, subject.target.layer.name, config.grid)
    digest = hashlib.sha256(repr((*facts, subject.target.device.type)).encode())
    # The weights do not tell whether the model's code or its preprocessing changed; what it computes does.
    first = next(_batches(subject, most=2))
    for signals in islice(subject.runner.signals(first), 2):
        digest.update(signals["h"].vectors().float().cpu().numpy().tobytes())
    return digest.hexdigest()
