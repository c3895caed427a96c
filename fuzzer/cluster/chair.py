"""The head as an actor, and the driver's way to it. A head that is lost is rebuilt from the store."""

import logging
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fuzzer.cluster import transfer
from fuzzer.cluster.metrics import Gauges, headline
from fuzzer.engine.head import Head as LocalHead
from fuzzer.errors import CampaignError
from fuzzer.store.records import Budget, Status

_log = logging.getLogger("tracefuzz")
# With many workers, a status with every answer would cost more than the answer.
_SECONDS_BETWEEN_REPORTS = 0.05
_MOST_LOSSES = 3


class Head(LocalHead):
    def __init__(self, folder: Path, shrinking: int | None) -> None:
        super().__init__(folder, shrinking, _SECONDS_BETWEEN_REPORTS)
        self._gauges = Gauges(folder.name)

    def publish(self) -> Status:
        status = self.report()
        self._gauges.set(status)
        # The dashboard opens an actor's page on this stream.
        print(headline(status), file=sys.stderr, flush=True)
        return status


class HeadLost(Exception):
    """All that was promised by it is void."""


class Session:
    """The way to one head, for as long as it lives."""

    def __init__(self, actor: Any) -> None:
        self.actor, self.is_lost = actor, False

    def briefing(self) -> Any:
        return self.actor.briefing.remote()

    def ask(self, method: str, *args: Any) -> Any:
        try:
            return transfer.get(getattr(self.actor, method).remote(*args))
        except (RayActorError, OutOfMemoryError) as error:
            # A worker's death that reaches the head in an argument comes back as both kinds of error.
            if isinstance(error, RayTaskError) or getattr(error, "actor_id", None) not in (
                None,
                self.actor._actor_id.hex(),
            ):
                raise
            self.is_lost = True
            raise HeadLost from error


class Chair:
    def __init__(
        self, name: str, folder: Path, more: Budget | None, dashboard: str | None, shrinking: int | None
    ) -> None:
        self._name, self._arguments = name, (folder.absolute(), shrinking)
        self._lock, self._heads, self._losses, self._executions = threading.Lock(), 0, 0, -1
        self._session = self._start()
        try:
            self._session.ask("begin", more, dashboard)
        except HeadLost as error:
            raise CampaignError(f"The head died while it was starting: {error.__cause__}") from error

    def session(self) -> Session:
        with self._lock:
            while self._session.is_lost:
                if self._losses >= _MOST_LOSSES:
                    raise CampaignError(
                        "The head keeps dying; its node may be short of memory. All that was shown so far is saved; "
                        "go on with 'tracefuzz resume'."
                    )
                _log.warning("The head is lost, and is being rebuilt from the store.")
                ray.kill(self._session.actor)  # It may only be out of reach, and still hold the store.
                self._session, self._losses = self._start(), self._losses + 1
                with suppress(HeadLost):
                    executions = self._session.ask("report").executions
                    self._losses, self._executions = self._losses * (executions == self._executions), executions
            return self._session

    def leave(self, session: Session, worker: int, will_return: bool) -> None:
        with suppress(HeadLost):  # A new head has no workers yet.
            session.ask("leave", worker, will_return)

    def close(self) -> None:
        """Frees the campaign now; a killed actor would hold it a moment longer."""
        with suppress(RayError):
            ray.get(self._session.actor.close.remote(), timeout=5)
        ray.kill(self._session.actor)

    def _start(self) -> Session:
        # The store is on this node's disk.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        name = f"{self._name} head" + (f".{self._heads}" if self._heads else "")
        self._heads += 1
        return Session(
            ray.remote(Head).options(name=name, num_cpus=0, scheduling_strategy=here).remote(*self._arguments)
        )
