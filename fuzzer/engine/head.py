"""The head: it hands out the budget, decides what is new, and is the campaign's only writer."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fuzzer.engine.ledger import Ledger, Notice
from fuzzer.engine.messages import Briefing, Finding, Job, Result
from fuzzer.engine.pace import Pace
from fuzzer.store.campaign import Changes, Writer, read_campaign
from fuzzer.store.records import AbstractionSize, Budget, Counters, Manifest, Status, Test, WorkerStatus

# The figures over time get a point whenever the executions have grown this much, and at least once a minute.
_HISTORY_GROWTH, _HISTORY_SECONDS = 1.02, 60.0


def create_campaign(folder: Path, manifest: Manifest, profile: bytes, originals: list[Finding], budget: Budget) -> None:
    """Writes a campaign that has yet to run, in one transaction."""
    ledger, changes = Ledger(manifest), Changes()
    changes.begin_campaign(manifest, profile)
    for number, (test, value) in enumerate(originals):
        ledger.admits(test)  # Originals are queued whatever they add.
        ledger.record(test)
        changes.add_test("queue", number, test, value)
    status = Status(
        seeds=len(originals),
        seeds_left_out=manifest.seeds_left_out,
        queue=len(originals),
        coverage=ledger.coverage(),
        abstraction=AbstractionSize(manifest.states, manifest.transitions),
        guide=manifest.config["guide"],
        budget=budget,
    )
    changes.set_state(status, Counters(next_test=len(originals)))
    changes.add_to_history(status.figures())
    with closing(Writer(folder, is_new=True)) as writer:
        writer.commit(changes)


@dataclass
class _Member:
    pace: Pace
    news: list[msgspec.Raw]
    jobs: dict[int, int] = field(default_factory=dict)
    """The executions of each job in flight."""


class Head:
    """Everything here is rebuilt from the store, so starting and resuming are one thing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with ExitStack() as stack:
            self._writer = stack.enter_context(closing(Writer(folder)))
            with read_campaign(folder) as campaign:
                self._manifest, self._status = campaign.manifest(), campaign.status()
                self._counters, self._last_point = campaign.counters(), campaign.history()[-1]
                self._ledger = Ledger(self._manifest)
                self._notices: dict[int, msgspec.Raw] = {}
                self._replaceable: dict[tuple[int, bytes], int] = {}
                for shelf in ("queue", "failures"):
                    for number, test in campaign.tests(shelf):
                        self._remember(number, test)
            stack.pop_all()
        self._members: list[_Member] = []
        self._clock_zero = 0.0

    def briefing(self, root: str) -> Briefing:
        count = len(self._manifest.seeds)
        with read_campaign(self._folder) as campaign:
            outputs = [test.output for _, test in islice(campaign.tests("queue"), count)]
            originals = [campaign.input(number) for number in range(count)]
            return Briefing(self._manifest, root, campaign.profile(), originals, outputs, campaign.leads())

    def extend(self, more: Budget) -> None:
        """Replaces the budget by this much more than has been spent."""
        status = self._status
        executions = more.executions and status.executions + more.executions
        status.budget = replace(more, executions=executions, seconds=more.seconds and status.seconds + more.seconds)
        status.quiet_seconds = 0.0
        self._commit(Changes())

    def begin(self, workers: list[WorkerStatus], dashboard: str | None) -> Status:
        """Starts the clock, once the workers are ready."""
        self._status.workers, self._status.dashboard = workers, dashboard
        sizes, chunk = self._manifest.sizes, self._manifest.config["batch_size"]
        self._members = [
            _Member(Pace.of(sizes, worker.device.partition(":")[0], chunk), list(self._notices.values()))
            for worker in workers
        ]
        self._counters.last_merged = {}
        self._commit(Changes())
        self._clock_zero = time.monotonic() - self._status.seconds
        return self._report()

    def assign(self, worker: int) -> Job | None:
        """The worker's next job, or None once the whole budget has been handed out."""
        member, status = self._members[worker], self._status
        if status.is_spent:
            return None
        promised = status.executions + sum(sum(other.jobs.values()) for other in self._members)
        size = member.pace.job_after(promised, len(self._members))
        if status.budget.executions is not None:
            left = status.budget.executions - promised
            # The last jobs shrink, so that the workers finish together.
            size = min(size, left, max(left // len(self._members), member.pace.chunk))
        if size <= 0:
            return None
        deadline = status.budget.seconds and time.time() + status.budget.seconds - self._seconds()
        job = Job(
            self._counters.next_job,
            worker,
            len(self._members),
            size,
            promised,
            deadline,
            msgspec.msgpack.encode(member.news),
        )
        self._counters.next_job += 1
        member.jobs[job.number], member.news = size, []
        return job

    def merge(self, result: Result) -> None:
        """Checks a result against the truth and commits it with its job's number, so that it counts once."""
        if result.job <= self._counters.last_merged.get(result.worker, -1):
            return
        status, changes = self._status, Changes()
        self._counters.last_merged[result.worker] = result.job
        self._members[result.worker].jobs.pop(result.job, None)
        status.executions += result.executions
        status.failures += result.failures
        status.unconfirmed += result.unconfirmed
        status.workers[result.worker].executions += result.executions
        before, status.seconds = (status.seconds, status.queue, status.faults), self._seconds()
        for finding in result.findings:
            if self._ledger.admits(finding.test):
                self._store(finding, result.worker, changes)
        for lead in result.leads:
            changes.set_lead(lead)
        status.natural_faults, status.error_faults = self._ledger.natural_faults, self._ledger.error_faults
        status.coverage = self._ledger.coverage()
        status.faults, status.seeds_broken = self._ledger.faults, self._ledger.seeds_broken
        is_quiet = before[1:] == (status.queue, status.faults)
        status.quiet_seconds = (status.quiet_seconds + status.seconds - before[0]) * is_quiet
        last = self._last_point
        is_due = (
            status.executions >= last.executions * _HISTORY_GROWTH or status.seconds >= last.seconds + _HISTORY_SECONDS
        )
        if is_due or status.is_spent:
            status.change = self._ledger.median_change()
            self._last_point = status.figures()
            changes.add_to_history(self._last_point)
        self._commit(changes)

    def exchange(self, result: Result) -> tuple[Status, Job | None]:
        """One round trip: a result in, the figures and that worker's next job out."""
        self.merge(result)
        return self._report(), self.assign(result.worker)

    def close(self) -> None:
        self._writer.close()

    def _store(self, finding: Finding, author: int, changes: Changes) -> None:
        test, number = finding.test, self._counters.next_test
        self._counters.next_test += 1
        test.executions = self._status.executions
        if test.outcome is None:
            self._status.queue += 1
            changes.add_test("queue", number, test, finding.input)
        else:
            self._status.stored += 1
            changes.add_test("failures", number, test, finding.input)
        displaced = self._remember(number, test)
        for worker, member in enumerate(self._members):
            if worker != author:
                member.news.append(self._notices[number])
        if displaced is not None:
            self._status.stored -= 1
            del self._notices[displaced]
            changes.remove_failure(displaced)

    def _remember(self, number: int, test: Test) -> int | None:
        """Returns the number of a stored failure that this test makes needless."""
        self._notices[number] = msgspec.Raw(msgspec.msgpack.encode(Notice.of(test)))
        if test.outcome is not None and not test.is_novel:
            self._replaceable[test.origin, test.digest] = number
        displaced = self._ledger.record(test)
        return None if displaced is None else self._replaceable.pop((test.origin, displaced), None)

    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def _commit(self, changes: Changes) -> None:
        changes.set_state(self._status, self._counters)
        self._writer.commit(changes)

    def _report(self) -> Status:
        return replace(self._status, state="running", workers=[replace(worker) for worker in self._status.workers])
