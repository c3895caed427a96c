"""The one loop that drives a campaign, whether its parts are Ray actors or objects in this process."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from fuzzer.engine.head import Head
from fuzzer.engine.messages import Job
from fuzzer.engine.worker import Worker
from fuzzer.model.target import Target
from fuzzer.store.records import Budget, Status, WorkerStatus


class Crew(Protocol):
    """A head and its workers, wherever they run."""

    dashboard: str | None
    jobs_in_flight: int
    """Per worker."""

    def ask_head(self, method: str, *args: Any) -> Any: ...

    def start_workers(self, root: str) -> list[WorkerStatus]: ...

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> Any:
        """Waits for a job to finish. Returns its result in a form that the head accepts."""


def drive(crew: Crew, root: Path, more: Budget | None, on_progress: Callable[[Status], None]) -> None:
    """Runs the campaign to the end of its budget, or for `more` beyond what it has spent."""
    if more is not None:
        crew.ask_head("extend", more)
    workers = crew.start_workers(str(root))
    on_progress(crew.ask_head("begin", workers, crew.dashboard))
    in_flight = 0
    for worker in [*range(len(workers))] * crew.jobs_in_flight:
        if job := crew.ask_head("assign", worker):
            crew.submit(job)
            in_flight += 1
    while in_flight:
        status, job = crew.ask_head("exchange", crew.next_result())
        if job:
            crew.submit(job)
        else:
            in_flight -= 1
        on_progress(status)


class _OneProcess:
    dashboard: str | None = None
    jobs_in_flight = 1

    def __init__(self, head: Head, target: Target) -> None:
        self._head, self._target = head, target
        self._jobs: deque[Job] = deque()

    def ask_head(self, method: str, *args: Any) -> Any:
        return getattr(self._head, method)(*args)

    def start_workers(self, root: str) -> list[WorkerStatus]:
        self._worker = Worker(self._head.briefing(root), self._target, must_repeat=True)
        return [self._worker.status()]

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def next_result(self) -> Any:
        return self._worker.run(self._jobs.popleft())


@contextmanager
def crew_in_this_process(folder: Path, target: Target) -> Iterator[Crew]:
    with closing(Head(folder)) as head:
        yield _OneProcess(head, target)
