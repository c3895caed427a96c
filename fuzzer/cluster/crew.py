"""A head and its workers as Ray actors."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
import torch
from ray._private.utils import get_num_cpus
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fuzzer.cluster.actors import Worker
from fuzzer.cluster.placement import Needs, Placement
from fuzzer.cluster.session import ray_session
from fuzzer.config import Limits
from fuzzer.engine.head import Head
from fuzzer.engine.loop import Crew
from fuzzer.engine.messages import Job
from fuzzer.errors import CampaignError, UserError
from fuzzer.store.records import WorkerStatus


class _RayCrew:
    # The second job hides the round trip to the head.
    jobs_in_flight = 2

    def __init__(self, folder: Path, placement: Placement, dashboard: str | None, actors: ExitStack) -> None:
        self.dashboard = dashboard
        self._placement = placement
        self._actors = actors
        self._prefix = f"tracefuzz {folder.name} {uuid4().hex[:4]}"
        # The store is on this node's disk.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._head = self._spawn(Head, "head", folder.absolute(), num_cpus=0, scheduling_strategy=here)
        actors.callback(self._close_head)
        self._workers = [
            self._spawn(Worker, f"worker {index}", num_cpus=placement.cpus, num_gpus=placement.gpus)
            for index in range(placement.workers)
        ]
        self._jobs: list[deque[Any]] = [deque() for _ in self._workers]
        self._ready: list[Any] = []

    def ask_head(self, method: str, *args: Any) -> Any:
        return _get(getattr(self._head, method).remote(*args))

    def start_workers(self, root: str) -> list[WorkerStatus]:
        briefing = self._head.briefing.remote(root)
        device = "auto" if self._placement.gpus else "cpu"
        return _get([worker.start.remote(briefing, device, self._placement.threads) for worker in self._workers])

    def submit(self, job: Job) -> None:
        self._jobs[job.worker].append(self._workers[job.worker].run.remote(job))

    def next_result(self) -> Any:
        """A reference, so that the result goes to the head without being unpacked here."""
        if not self._ready:
            # Each worker's oldest job only, so that the head sees a worker's jobs in order.
            oldest = {jobs[0]: jobs for jobs in self._jobs if jobs}
            ray.wait(list(oldest), fetch_local=False)
            finished, _ = ray.wait(list(oldest), num_returns=len(oldest), timeout=0, fetch_local=False)
            self._ready = [oldest[reference].popleft() for reference in finished]
        return self._ready.pop()

    def _spawn(self, kind: type, name: str, *args: Any, **options: Any) -> Any:
        actor: Any = ray.remote(kind).options(name=f"{self._prefix} {name}", **options).remote(*args)
        self._actors.callback(ray.kill, actor)
        return actor

    def _close_head(self) -> None:
        """Frees the campaign now; a killed actor would hold it a moment longer."""
        with suppress(RayError):
            ray.get(self._head.close.remote(), timeout=5)


def _get(references: Any) -> Any:
    try:
        return ray.get(references)
    except RayError as error:
        cause: Any = getattr(error, "cause", error)
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, UserError | CampaignError):
            raise cause from None
        raise CampaignError(
            f"{error}\n\nA process of the campaign failed. All that was shown so far is saved; "
            "go on with 'tracefuzz resume'."
        ) from error


@contextmanager
def crew_on_ray(folder: Path, limits: Limits, address: str | None, needs: Needs) -> Iterator[Crew]:
    # Ray's count heeds a container's quota but not the affinity mask.
    cpus = min(
        get_num_cpus(), len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with ray_session(address, max(int(cpus), 1), torch.cuda.device_count()) as dashboard, ExitStack() as actors:
        totals, nodes = ray.cluster_resources(), sum(node["Alive"] for node in ray.nodes())
        placement = Placement.of(limits, totals, nodes, needs)
        yield _RayCrew(folder, placement, dashboard, actors)
