"""The yardstick: a model's forward pass in full precision with nothing around it, at its best batch size."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import unpack
from mutators import Batch

_SECONDS_PER_SIZE, _SECONDS_AT_BEST = 0.4, 4.0


class Bare(NamedTuple):
    rate: float
    processes: int
    threads: int
    batch: int


def bare_rate(campaign: Path, like: Bare | None = None) -> Bare:
    """On a campaign's originals: the better of one threaded process and one process per core, or as in `like`."""
    cores = len(os.sched_getaffinity(0))
    layouts = [(1, cores)] if torch.cuda.is_available() else list(dict.fromkeys([(1, cores), (cores, 1)]))
    results = []
    context = multiprocessing.get_context("spawn")
    for processes, threads in [(like.processes, like.threads)] if like else layouts:
        with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
            arguments = (campaign, threads, like and like.batch, manager.Barrier(processes))
            measured = [job.result() for job in [pool.submit(_measure, *arguments) for _ in range(processes)]]
        results.append(Bare(sum(rate for rate, _ in measured), processes, threads, measured[0][1]))
    return max(results)


@torch.inference_mode()
def _measure(folder: Path, threads: int, best: int | None, together: Any) -> tuple[float, int]:
    torch.set_num_threads(threads)
    with read_campaign(folder) as campaign:
        manifest = campaign.manifest()
        seeds = [unpack(campaign.input(number)) for number, _ in islice(campaign.tests("queue"), len(manifest.seeds))]
    project = Project.stored(manifest, Path(manifest.root))
    target = Target(project, choose_device(project.config.device))
    # Each batch repeats one seed, so nothing is spent on padding.
    spread = [sorted(seeds, key=len)[int((part + 0.5) / 4 * len(seeds))] for part in range(4)]
    target.place_lengths(Batch.of(spread[:1], target.device))
    target.outputs(Batch.of(spread[:1], target.device))
    together.wait()
    rates: dict[int, float] = {}
    size = 1
    while best is None:
        started = time.perf_counter()
        rates[size] = _rate(target, spread, size, _SECONDS_PER_SIZE)
        is_slow = size > 1 and time.perf_counter() - started > 10 * _SECONDS_PER_SIZE
        if is_slow or size == 2**16 or (size >= 16 and rates[size] < 0.9 * max(rates.values())):
            best = max(rates, key=rates.__getitem__)
        size *= 2
    together.wait()
    return _rate(target, spread, best, _SECONDS_AT_BEST), best


def _rate(target: Target, seeds: list[Any], size: int, seconds: float) -> float:
    """The user's `preprocess` is part of the pass; turning stored inputs into floats is not."""
    batches = [Batch.of([seed] * size, target.device) for seed in seeds]
    ready = [None if target.has_preprocess else target.prepare(batch) for batch in batches]
    started, rounds = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        for batch, prepared in zip(batches, ready, strict=True):
            call = prepared or target.prepare(batch)
            target.model(*call.args, **call.kwargs)
        if target.device.type == "cuda":
            torch.cuda.synchronize()
        rounds += 1
    return rounds * len(batches) * size / (time.perf_counter() - started)
