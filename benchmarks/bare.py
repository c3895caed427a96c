"""The yardstick: a model's forward pass in full precision with nothing around it, at its best batch size."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import unpack
from mutators import Batch
from mutators.attacks import differentiating

_SECONDS_PER_SIZE, _SECONDS_AT_BEST = 0.2, 4.0


class Bare:
    """On a campaign's originals, in this process. Each batch repeats one of four, so nothing is spent on padding."""

    def __init__(self, folder: Path) -> None:
        with read_campaign(folder) as campaign:
            manifest = campaign.manifest()
            seeds = sorted((unpack(campaign.input(number)) for number in range(len(manifest.seeds))), key=len)
        project = Project.stored(manifest, Path(manifest.root))
        self._target = Target(project, choose_device(project.config.device))
        self._seeds = [seeds[int((part + 0.5) / 4 * len(seeds))] for part in range(4)]
        self._target.place_lengths(Batch.of(seeds[:1], self._target.device))
        self._best: dict[bool, int] = {}

    def seconds_each(self, with_backward: bool = False, seconds: float = 0.6) -> float:
        return self._time(self.best_size(with_backward), with_backward, seconds)

    def best_size(self, with_backward: bool = False) -> int:
        times: dict[int, float] = {}
        size = 1
        while with_backward not in self._best:
            times[size] = self._time(size, with_backward, _SECONDS_PER_SIZE)
            is_slow = size > 1 and size * times[size] > _SECONDS_PER_SIZE
            if is_slow or size == 2**16 or (size >= 16 and times[size] > 1.1 * min(times.values())):
                self._best[with_backward] = min(times, key=times.__getitem__)
            size *= 2
        return self._best[with_backward]

    def _time(self, size: int, with_backward: bool, seconds: float) -> float:
        """The user's `preprocess` is part of the pass; turning stored inputs into floats is not."""
        target = self._target
        with differentiating(target.models) if with_backward else torch.inference_mode():
            batches = [Batch.of([seed] * size, target.device) for seed in self._seeds]
            inputs = [batch.for_model().requires_grad_() if with_backward else batch.for_model() for batch in batches]
            ready = [
                None if target.has_preprocess else target.prepare(*pair) for pair in zip(batches, inputs, strict=True)
            ]

            def one_round() -> None:
                for batch, given, prepared in zip(batches, inputs, ready, strict=True):
                    call = prepared or target.prepare(batch, given)
                    outputs = [model(*call.args, **call.kwargs) for model in target.members]
                    if with_backward:
                        torch.autograd.grad(target.read(outputs, batch)[:, 0].sum(), given)
                if target.device.type == "cuda":
                    torch.cuda.synchronize()

            one_round()
            started, rounds = time.perf_counter(), 0
            while time.perf_counter() - started < seconds:
                one_round()
                rounds += 1
        return (time.perf_counter() - started) / (rounds * len(batches) * size)


def machine_rate(campaign: Path) -> float:
    """Inputs a second: the better of one threaded process and one process per core."""
    cores = len(os.sched_getaffinity(0))
    layouts = [(1, cores)] if torch.cuda.is_available() else dict.fromkeys([(1, cores), (cores, 1)])
    context, rates = multiprocessing.get_context("spawn"), []
    for processes, threads in layouts:
        with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
            arguments = (campaign, threads, manager.Barrier(processes))
            rates.append(sum(job.result() for job in [pool.submit(_rate, *arguments) for _ in range(processes)]))
    return max(rates)


def _rate(campaign: Path, threads: int, together: Any) -> float:
    torch.set_num_threads(threads)
    bare = Bare(campaign)
    bare.best_size()
    together.wait()
    return 1 / bare.seconds_each(seconds=_SECONDS_AT_BEST)
