"""One worker's post in a campaign. A thread keeps it filled, and finds the mutant to blame when it is lost."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from ray.exceptions import RayError

from fuzzer.cluster.chair import Chair, HeadLost
from fuzzer.cluster.hands import Agency, Dismissed, Hand, Lost
from fuzzer.engine.blackbox import Suspects
from fuzzer.engine.loop import OnProgress, work
from fuzzer.engine.messages import Crash, Job
from fuzzer.errors import CampaignError, UserError
from fuzzer.store.records import CRASHED, HUNG

_log = logging.getLogger("tracefuzz")

# Once a job has shown how long one takes, a worker is given that many times its slowest.
_LEAST_PATIENCE, _TIMES_SLOWEST = 30.0, 20
_TRIED_AT_ONCE = 256
# Losses in a row: while starting, and without a finished job. Blaming one mutant takes three.
_MOST_FAILED_STARTS, _MOST_LOSSES = 2, 10
_IDLE_SECONDS = 0.05


@dataclass
class _Inquiry:
    suspects: Suspects
    strikes: int = 0
    """How often the one suspect has brought a worker down alone. Once might be a coincidence."""


class Post(threading.Thread):
    # The second job hides the round trip to the head.
    jobs_in_flight = 2

    def __init__(self, number: int, agency: Agency, timeout: float | None) -> None:
        super().__init__(daemon=True)
        self.number, self._agency, self._timeout = number, agency, timeout
        self.hand = Hand(agency, f"worker {number}")
        self.error: BaseException | None = None
        self.is_briefed = self.has_seen_the_end = False
        self._orders: tuple[Chair, OnProgress] | None = None
        self._has_orders, self.may_begin = threading.Event(), threading.Event()
        self._jobs: deque[Any] = deque()
        self._slowest = 0.0
        self._hires = self._losses = self._failed_starts = 0
        self._inquiry: _Inquiry | None = None
        self._crash: Crash | None = None

    @property
    def is_placed(self) -> bool:
        """It has a process, or has just lost one and may have the next at any moment."""
        return self.hand.address is not None or self._hires > 0

    def serve(self, chair: Chair, on_progress: OnProgress) -> None:
        """Until this, the worker only gets ready, and may be asked to profile."""
        self._orders = chair, on_progress
        self._has_orders.set()

    def run(self) -> None:
        try:
            while True:
                try:
                    self._take_a_turn()
                except HeadLost:
                    continue
                except Lost as lost:
                    self._replace(lost)
        except Dismissed:
            pass
        except BaseException as error:
            self.error = error
        self.hand.dismiss()

    def ask_head(self, method: str, *args: Any) -> Any:
        try:
            answer = self._head.ask(method, *args)
        except RayError:
            if method == "exchange":
                self.hand.wait(args[0])  # The head was handed the worker's failure, which is raised here.
            raise
        if method == "exchange":
            self._losses = 0
        return answer

    def submit(self, job: Job) -> None:
        self._jobs.append(self.hand.actor.run.remote(job, self._patience()))

    def next_result(self) -> Any:
        """A reference, so that the result goes to the head without being unpacked here."""
        reference, started = self._jobs.popleft(), time.monotonic()
        self.hand.finish(reference, self._patience())
        self._slowest = max(self._slowest, time.monotonic() - started)
        return reference

    def _take_a_turn(self) -> None:
        """From a fresh briefing until the worker or the head is lost."""
        hand, self.is_briefed = self.hand, False
        if not hand.is_equipped:
            hand.get_ready()
        self._await(self._has_orders)
        assert self._orders is not None
        chair, on_progress = self._orders
        self._head = chair.session()
        self._jobs.clear()
        briefing = self._head.briefing()
        try:
            patience = self._agency.patience
            status = hand.wait(hand.actor.brief.remote(briefing, self._hires > 0, patience), patience)
        except Lost:
            self._head.ask("is_done")  # The briefing may have gone down with the head.
            raise
        self.is_briefed, self._failed_starts = True, 0
        self._inquire()
        self._await(self.may_begin)
        status.number, status.restarts = self.number, self._hires
        on_progress(self._head.ask("join", status))
        try:
            while not self._head.ask("is_done"):
                if self._crash and self._head.ask("report").is_spent:
                    self._crash = None  # There is no budget left to count it in.
                if self._crash and (job := self._head.ask("assign", self.number)):
                    self._head.ask("merge", hand.wait(hand.actor.record.remote(job, self._crash)))
                    self._crash = None
                if self._crash is None:
                    work(self, self.number, on_progress)
                # The rest is promised to others, who may yet be lost.
                if self._agency.is_over.wait(_IDLE_SECONDS):
                    raise Dismissed
        except (Lost, UserError, CampaignError) as error:
            chair.leave(self._head, self.number, isinstance(error, Lost) and not error.is_node_gone)
            raise
        self.has_seen_the_end = True
        raise Dismissed

    def _inquire(self) -> None:
        """Runs each suspect alone. If one brings this worker down too, it is the only one left in the black box."""
        if self._inquiry is not None:
            origins, parameters = self._inquiry.suspects
            for start in range(0, len(origins), _TRIED_AT_ONCE):
                some = origins[start : start + _TRIED_AT_ONCE], parameters[start : start + _TRIED_AT_ONCE]
                self.hand.wait(self.hand.actor.try_alone.remote(some, self._patience()), self._patience())
            self._inquiry = None

    def _replace(self, lost: Lost) -> None:
        if self._agency.is_over.is_set():
            raise Dismissed
        if not lost.is_node_gone:
            self._losses, self._failed_starts = self._losses + 1, self._failed_starts + (not self.is_briefed)
        if self._failed_starts > _MOST_FAILED_STARTS or self._losses > _MOST_LOSSES:
            raise CampaignError(
                f"Worker {self.number} was lost {self._losses} times without finishing a job, so the model seems to "
                f"crash or hang on everything. The last time, {lost.reason}\n\n"
                "Whatever was found is saved. If the model is only slow or short of memory, go on with "
                "'tracefuzz resume', and a higher --timeout or a lower --batch-size."
            )
        if self._inquiry is None:
            _log.warning(f"Worker {self.number} is lost, and will be replaced: {lost.reason.splitlines()[0]}")
            self._inquiry = lost.suspects and _Inquiry(lost.suspects)
        elif lost.suspects is not None:
            self._inquiry = _Inquiry(lost.suspects, self._inquiry.strikes + 1)
            if self._inquiry.strikes == 2:
                _log.warning(
                    f"One mutant {'hangs' if lost.is_hung else 'crashes'} the worker. It is stored as a failure."
                )
                self._crash = Crash(
                    lost.suspects, HUNG if lost.is_hung else CRASHED, f"The worker was lost: {lost.reason}"
                )
                self._inquiry = None
        self._hires += 1
        self.hand = Hand(self._agency, f"worker {self.number}.{self._hires}")

    def _patience(self) -> float:
        measured = max(_LEAST_PATIENCE, _TIMES_SLOWEST * self._slowest) if self._slowest else self._agency.patience
        return self._timeout or measured

    def _await(self, event: threading.Event) -> None:
        while not event.wait(_IDLE_SECONDS):
            if self._agency.is_over.is_set():
                raise Dismissed
