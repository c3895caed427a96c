"""The yardstick: a model's forward pass with nothing around it, at its best batch size."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from fuzzer.config import read_config
from fuzzer.model.calling import Call
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.setup.probe import read_acceptable_seeds
from fuzzer.setup.subject import open_sources
from mutators import Batch
from mutators.batch import batchable

_SECONDS_PER_SIZE, _SECONDS_AT_BEST = 0.4, 4.0


def bare_rate(config: Path) -> tuple[float, str]:
    """Inputs a second, and how that was reached: the better of one threaded process and one process per core."""
    cores = len(os.sched_getaffinity(0))
    layouts = [(1, cores)] if torch.cuda.is_available() else dict.fromkeys([(1, cores), (cores, 1)])
    results = []
    context = multiprocessing.get_context("spawn")
    for processes, threads in layouts:
        with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
            together = manager.Barrier(processes)
            measured = list(pool.map(_measure, *zip(*[(config, threads, together)] * processes, strict=True)))
        how = f"{processes} x {threads} threads, batch {measured[0][1]}"
        results.append((sum(rate for rate, _ in measured), how))
    return max(results)


@torch.inference_mode()
def _measure(config: Path, threads: int, together: "multiprocessing.synchronize.Barrier") -> tuple[float, int]:
    torch.set_num_threads(threads)
    project = Project(*read_config(config, {}))
    target = Target(project, choose_device(project.config.device))
    seeds = read_acceptable_seeds(target, open_sources(project)["seeds"]).items
    together.wait()
    rates: dict[int, float] = {}
    size = 1
    while size <= 2**16 and (len(rates) < 3 or rates[size // 2] > 0.9 * max(rates.values())):
        rates[size] = _rate(target, seeds, size, _SECONDS_PER_SIZE)
        size *= 2
    best = max(rates, key=rates.__getitem__)
    together.wait()
    return _rate(target, seeds, best, _SECONDS_AT_BEST), best


def _rate(target: Target, seeds: list, size: int, seconds: float) -> float:
    """Each batch repeats one seed, so nothing is spent on padding. The user's `preprocess` is part of the pass."""
    ordered = sorted((seeds[row] for rows in batchable(seeds) for row in rows), key=len)
    spread = [ordered[int((part + 0.5) / 4 * len(ordered))] for part in range(4)]
    batches = [Batch.of([seed] * size, target.device) for seed in spread]
    ready: list[Call | None] = [None if target.has_preprocess else target.prepare(batch) for batch in batches]

    def one_round() -> None:
        for batch, prepared in zip(batches, ready, strict=True):
            call = prepared or target.prepare(batch)
            target.model(*call.args, **call.kwargs)
        if target.device.type == "cuda":
            torch.cuda.synchronize()

    if seconds < _SECONDS_AT_BEST:
        one_round()
    started, rounds = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        one_round()
        rounds += 1
    return rounds * len(batches) * size / (time.perf_counter() - started)
