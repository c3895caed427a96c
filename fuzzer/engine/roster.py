"""The head's list of the workers that are there now, what they have been promised, and its clock."""

import time
from dataclasses import dataclass, field

import msgspec

from fuzzer.engine.pace import Pace
from fuzzer.store.records import WorkerStatus

_RATE_SECONDS = 2.0


@dataclass
class Member:
    status: WorkerStatus
    pace: Pace
    news: list[msgspec.Raw]
    jobs: dict[int, int] = field(default_factory=dict)
    """The executions of each job in flight."""
    executions: int = 0
    """Since it joined."""
    _since: tuple[float, int] = field(default_factory=lambda: (time.monotonic(), 0))

    def count(self, executions: int) -> None:
        self.executions += executions
        self.status.executions += executions
        (then, before), now = self._since, time.monotonic()
        if now - then >= _RATE_SECONDS or not before:
            self.status.rate = (self.executions - before) / (now - then)
        if now - then >= _RATE_SECONDS:
            self._since = now, self.executions


class Roster(dict[int, Member]):
    """By the workers' numbers. Time counts while there is one, or while one is being replaced on its own node."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds, self._since = seconds, 0.0
        self._returning: set[int] = set()

    def seconds(self) -> float:
        return self._seconds + (time.monotonic() - self._since if self or self._returning else 0)

    def add(self, member: Member) -> None:
        self._seconds, self._since = self.seconds(), time.monotonic()
        self[member.status.number] = member
        self._returning.discard(member.status.number)

    def remove(self, number: int, will_return: bool) -> Member | None:
        self._seconds, self._since = self.seconds(), time.monotonic()
        self._returning = self._returning | {number} if will_return else self._returning - {number}
        return self.pop(number, None)

    def promised(self) -> int:
        return sum(sum(member.jobs.values()) for member in self.values())

    def share(self, number: int) -> tuple[int, int]:
        return sum(other < number for other in self), len(self)
