"""The one loop between the head and a worker, whether they are Ray actors or objects in this process."""

import gc
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from fuzzer.engine.head import Head
from fuzzer.engine.messages import Job
from fuzzer.engine.worker import Worker
from fuzzer.model.target import Target
from fuzzer.store.records import Budget, Status

OnProgress = Callable[[Status], None]


class Link(Protocol):
    """The way to one worker, and to the head."""

    jobs_in_flight: int

    def ask_head(self, method: str, *args: Any) -> Any: ...

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> Any:
        """Waits for the oldest job. Returns its result in a form that the head accepts."""


def work(link: Link, worker: int, on_progress: OnProgress) -> None:
    """Keeps a worker busy until the head has no job left for it."""
    in_flight = 0
    while in_flight < link.jobs_in_flight and (job := link.ask_head("assign", worker)):
        link.submit(job)
        in_flight += 1
    while in_flight:
        status, job = link.ask_head("exchange", link.next_result())
        if job:
            link.submit(job)
        else:
            in_flight -= 1
        if status:
            on_progress(status)


class _OneProcess:
    jobs_in_flight = 1

    def __init__(self, head: Head, worker: Worker) -> None:
        self._head, self._worker = head, worker
        self._jobs: deque[Job] = deque()

    def ask_head(self, method: str, *args: Any) -> Any:
        return getattr(self._head, method)(*args)

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def next_result(self) -> Any:
        return self._worker.run(self._jobs.popleft())


def fuzz_in_this_process(
    folder: Path, target: Target, more: Budget | None, on_progress: OnProgress, shrinking: int | None = None
) -> None:
    """Runs the campaign to the end of its budget, or for `more` beyond what it has spent."""
    with closing(Head(folder, shrinking)) as head:
        worker = Worker(head.briefing(), target, must_repeat=True)
        head.begin(more, None)
        on_progress(head.join(worker.status()))
        # The collector would otherwise walk all of the libraries' objects again and again.
        gc.freeze()
        try:
            work(_OneProcess(head, worker), 0, on_progress)
        finally:
            gc.unfreeze()
