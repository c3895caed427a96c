"""A campaign's actors on Ray: it keeps as many workers as the cluster has room for, and sees them to the end."""

import logging
import os
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import ray
import torch
from ray._private.state import state as cluster_state
from ray._private.utils import get_num_cpus
from ray.exceptions import RayError

from fuzzer.cluster import transfer
from fuzzer.cluster.chair import Chair, HeadLost
from fuzzer.cluster.hands import Agency
from fuzzer.cluster.placement import Needs, Placement, Resources, Supply
from fuzzer.cluster.post import Post
from fuzzer.cluster.session import ray_session
from fuzzer.engine.loop import OnProgress
from fuzzer.errors import CampaignError, StoreError, UserError
from fuzzer.model.target import Target
from fuzzer.store.records import Budget, Status

_log = logging.getLogger("tracefuzz")
_Result = TypeVar("_Result")

_GLANCE, _ROUND = 0.05, 3.0
# The first workers wait this long for each other, so that a short campaign is shared among them.
_GATHERING = 15.0
_FIRST_WARNING, _BETWEEN_WARNINGS, _LONGEST_WITHOUT_WORKERS = 15.0, 60.0, 3600.0


class Crew:
    def __init__(self, name: str, target: Target, placement: Placement, dashboard: str | None) -> None:
        self._target, self._placement, self._dashboard = target, placement, dashboard
        self._agency = Agency(f"tracefuzz {name} {uuid4().hex[:4]}", target, placement)
        self._agency.using_model.acquire()
        self._expected = min(placement.workers(_nodes()), placement.room(_free_resources()))
        self._posts: list[Post] = []
        self._mourned: set[int] = set()
        self._waiting_since: float | None = None
        self._next_warning = _FIRST_WARNING if self._expected == placement.workers(_nodes()) else 0.0
        self._last_staffed = time.monotonic()
        self._recruit()

    @property
    def outnumbers_driver(self) -> bool:
        """Whether the workers have more to compute with than this process has."""
        return len(_nodes()) > 1 or self._expected * self._placement.gpus > 1

    def spread(self, tasks: Iterable[Callable[[Target], _Result]]) -> Iterator[_Result]:
        """Each task's result, in order. The driver itself does any that a worker does not."""
        self._agency.using_model.release()
        try:
            self._gather(lambda post: post.hand.is_equipped)
        finally:
            self._agency.using_model.acquire()
        pending: deque[tuple[Callable[[Target], _Result], Any]] = deque()

        def oldest() -> _Result:
            task, reference = pending.popleft()
            with suppress(RayError):
                if reference is not None:
                    return transfer.get(reference, self._agency.patience)
            return task(self._target)

        for turn, task in enumerate(tasks):
            hands = [post.hand for post in self._posts if post.hand.is_equipped]
            call = hands[turn % len(hands)].actor.compute.options(name="profile") if hands else None
            pending.append((task, call and call.remote(task)))
            if len(pending) > 2 * len(hands):
                yield oldest()
        while pending:
            yield oldest()

    def fuzz(self, folder: Path, more: Budget | None, on_progress: OnProgress, shrinking: int | None = None) -> None:
        """Runs the campaign to the end of its budget, or for `more` beyond what it has spent."""
        # The first worker needs this GPU's memory.
        self._target.models.cpu()
        torch.cuda.empty_cache()
        self._agency.using_model.release()
        reports: queue.SimpleQueue[Status] = queue.SimpleQueue()
        with ExitStack() as stack:
            chair = stack.enter_context(closing(Chair(self._agency.name, folder, more, self._dashboard, shrinking)))
            stack.callback(self.close)  # Before the head, which a post would otherwise rebuild.
            for post in self._posts:
                post.serve(chair, reports.put)
            if not self._expected:  # The wait may be long, and whoever started the campaign need not sit through it.
                on_progress(chair.session().ask("report"))
            self._gather(lambda post: post.is_briefed)
            latest, next_round = None, 0.0
            while not any(post.has_seen_the_end for post in self._posts):
                for post in self._posts:
                    post.serve(chair, reports.put)
                    post.may_begin.set()
                with suppress(queue.Empty):
                    on_progress(latest := reports.get(timeout=_GLANCE))
                self._raise_if_hopeless()
                if latest is not None and time.monotonic() > next_round:
                    next_round = time.monotonic() + _ROUND
                    with suppress(HeadLost):
                        reports.put(chair.session().ask("publish"))
                    self._recruit()
                self._warn_of_waiting()
            with suppress(HeadLost):
                on_progress(chair.session().ask("publish"))

    def close(self) -> None:
        self._agency.is_over.set()
        for post in self._posts:
            post.hand.dismiss()
        for post in self._posts:
            post.join(timeout=1)
        self._agency.close()

    def _recruit(self) -> None:
        for number in range(len(self._posts), self._placement.workers(_nodes())):
            self._posts.append(Post(number, self._agency, self._target.project.config.timeout))
            self._posts[-1].start()

    def _gather(self, is_ready: Callable[[Post], bool]) -> None:
        """Waits for the workers that there is room for; for all but the first, only briefly."""
        deadline = float("inf")
        while time.monotonic() < deadline:
            ready = sum(is_ready(post) or post.error is not None for post in self._posts)
            self._raise_if_hopeless()
            if ready >= self._expected:
                return
            self._warn_of_waiting()
            deadline = min(deadline, time.monotonic() + _GATHERING) if ready else deadline
            time.sleep(_GLANCE)

    def _raise_if_hopeless(self) -> None:
        """One bad node does not end a campaign that others are running."""
        failed = [post for post in self._posts if post.error is not None]
        is_anyone_left = any(post.is_placed for post in self._posts if post.error is None)
        for post in failed:
            assert post.error is not None
            is_local = isinstance(post.error, UserError | CampaignError) and not isinstance(post.error, StoreError)
            if not (is_anyone_left and is_local):
                raise post.error
            if post.number not in self._mourned:
                self._mourned.add(post.number)
                _log.warning(f"Worker {post.number} is given up: {post.error}")

    def _warn_of_waiting(self) -> None:
        waiting = sum(post.hand.address is None and post.error is None for post in self._posts)
        if any(post.hand.address is not None and post.error is None for post in self._posts):
            self._last_staffed = time.monotonic()
        if not waiting:
            self._waiting_since, self._next_warning = None, _FIRST_WARNING
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        waited = time.monotonic() - self._waiting_since
        if waited >= self._next_warning:
            self._next_warning = waited + _BETWEEN_WARNINGS
            free = {name: sum(node.get(name, 0) for node in _free_resources()) for name in ("CPU", "GPU")}
            message = (
                f"{waiting} of {len(self._posts)} workers are starting, or waiting for {self._placement.describe()} "
                f"each; the cluster has {free['GPU']:g} GPU and {free['CPU']:g} CPU free."
            )
            if time.monotonic() - self._last_staffed > _LONGEST_WITHOUT_WORKERS:
                raise CampaignError(f"{message} That has lasted an hour. Add nodes, and go on with 'tracefuzz resume'.")
            _log.warning(f"{message} They will join when there is room.")


def _nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _free_resources() -> list[Resources]:
    return list(cluster_state.available_resources_per_node().values())


@contextmanager
def crew_on_ray(name: str, target: Target, address: str | None, seed_bytes: int) -> Iterator[Crew]:
    """Its workers start loading the model at once."""
    # Ray's count heeds a container's quota but not the affinity mask.
    cpus = min(
        get_num_cpus(), len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    # The count alone includes GPUs whose driver is too old for torch.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    needs = Needs(sum(weight.nbytes for weight in target.models.parameters()) + seed_bytes, target.fewest_threads)
    is_shared = address is not None or (ray.is_initialized() and len(_nodes()) > 1)
    with ray_session(address, max(int(cpus), 1), gpus) as dashboard:
        most = cluster_state.get_max_resources_from_cluster_config() or {}
        placement = Placement.of(
            target.project.config, Supply(_nodes(), most.get("GPU", 0), most.get("CPU", 0), is_shared), needs
        )
        with closing(Crew(name, target, placement, dashboard)) as crew:
            yield crew
