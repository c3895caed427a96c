"""What the head and the workers send each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fuzzer.engine.blackbox import Suspects
from fuzzer.engine.ledger import Notice
from fuzzer.store.records import Lead, Manifest, Test, Value


class Finding(NamedTuple):
    test: Test
    input: Value


class Crash(NamedTuple):
    """One mutant that brings down any process which runs it."""

    mutant: Suspects
    outcome: int
    error: str


@dataclass(frozen=True)
class Briefing:
    """All that a worker needs, apart from the model itself."""

    manifest: Manifest
    profile: bytes
    originals: list[Value]
    outputs: list[Value]
    leads: list[Lead]


@dataclass(frozen=True)
class Job:
    number: int
    worker: int
    share: tuple[int, int]
    """The worker's rank among those that there are now, and their number."""
    executions: int
    executions_so_far: int
    deadline: float | None
    """By the wall clock."""
    news: bytes
    """The tests that others have stored since this worker's last job: a MessagePack list of `Notice`."""
    to_shrink: Sequence[Notice] = ()
    """If there are any, the executions go to these failures, and are not counted."""


@dataclass
class Result:
    job: int
    worker: int
    executions: int = 0
    backward: int = 0
    """Those of the executions that stand for backward passes."""
    failures: int = 0
    unconfirmed: int = 0
    findings: list[Finding] = field(default_factory=list)
    """Only the tests that looked new to the worker, in the order of finding."""
    leads: list[Lead] = field(default_factory=list)
    failures_by_distance: list[int] = field(default_factory=list)
