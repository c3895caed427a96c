"""The head: it hands out the budget, decides what is new, and is the campaign's only writer."""

import time
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fuzzer.engine.ledger import Ledger, Notice
from fuzzer.engine.messages import Briefing, Finding, Job, Result
from fuzzer.engine.pace import Pace
from fuzzer.engine.roster import Member, Roster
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


class Head:
    """Everything here is rebuilt from the store, so starting and resuming are one thing."""

    def __init__(self, folder: Path, seconds_between_reports: float = 0.0) -> None:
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
        self._roster = Roster(self._status.seconds)
        self._seconds_between_reports, self._next_report = seconds_between_reports, 0.0
        for worker in self._status.workers:
            worker.rate = 0.0

    def briefing(self) -> Briefing:
        count = len(self._manifest.seeds)
        with read_campaign(self._folder) as campaign:
            outputs = [test.output for _, test in islice(campaign.tests("queue"), count)]
            originals = [campaign.input(number) for number in range(count)]
            return Briefing(self._manifest, campaign.profile(), originals, outputs, campaign.leads())

    def begin(self, more: Budget | None, dashboard: str | None) -> None:
        """Starts a run. `more` replaces the budget by that much more than has been spent."""
        status = self._status
        if more is not None:
            executions = more.executions and status.executions + more.executions
            status.budget = replace(more, executions=executions, seconds=more.seconds and status.seconds + more.seconds)
            status.quiet_seconds = 0.0
        status.workers, status.dashboard, self._counters.last_merged = [], dashboard, {}
        self._commit(Changes())

    def join(self, worker: WorkerStatus) -> Status:
        """Takes in a worker that has just been briefed. It may be taking over from a lost one of the same number."""
        workers = {other.number: other for other in self._status.workers}
        worker.executions = workers.get(worker.number, worker).executions
        self._status.workers = [each for _, each in sorted((workers | {worker.number: worker}).items())]
        pace = Pace.of(self._manifest.sizes, worker.device.partition(":")[0], self._manifest.config["batch_size"])
        self._roster.add(Member(worker, pace, list(self._notices.values())))
        self._commit(Changes())
        return self.report()

    def leave(self, worker: int) -> None:
        """What it was promised goes back into the budget."""
        if member := self._roster.remove(worker):
            member.status.rate = 0.0
            self._commit(Changes())

    def is_spent(self) -> bool:
        return self._status.is_spent

    def assign(self, worker: int) -> Job | None:
        """The worker's next job, or None while the whole budget is spent or promised."""
        roster, member, status = self._roster, self._roster[worker], self._status
        if status.is_spent:
            return None
        promised = status.executions + roster.promised()
        # After a loss, jobs start small again: a model that crashes now and then must still finish some.
        size = member.pace.job_after(
            4 * len(roster) * member.executions if member.status.restarts else promised, len(roster)
        )
        if status.budget.executions is not None:
            left = status.budget.executions - promised
            # The last jobs shrink, so that the workers finish together.
            size = min(size, left, max(left // len(roster), member.pace.chunk))
        if size <= 0:
            return None
        deadline = status.budget.seconds and time.time() + status.budget.seconds - roster.seconds()
        news = msgspec.msgpack.encode(member.news)
        job = Job(self._counters.next_job, worker, roster.share(worker), size, promised, deadline, news)
        self._counters.next_job += 1
        member.jobs[job.number], member.news = size, []
        return job

    def merge(self, result: Result) -> None:
        """Checks a result against the truth and commits it with its job's number, so that it counts once."""
        member = self._roster.get(result.worker)
        if member is None or member.jobs.pop(result.job, None) is None:
            return
        status, changes = self._status, Changes()
        self._counters.last_merged[result.worker] = result.job
        status.executions += result.executions
        status.failures += result.failures
        status.unconfirmed += result.unconfirmed
        member.count(result.executions)
        before, status.seconds = (status.seconds, status.queue, status.faults), self._roster.seconds()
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

    def exchange(self, result: Result) -> tuple[Status | None, Job | None]:
        """One round trip: a result in; that worker's next job out, and the figures if they are due."""
        self.merge(result)
        is_due = time.monotonic() >= self._next_report or self._status.is_spent
        return self.report() if is_due else None, self.assign(result.worker)

    def report(self) -> Status:
        self._next_report = time.monotonic() + self._seconds_between_reports
        return replace(self._status, state="running", workers=[replace(worker) for worker in self._status.workers])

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
        for worker, member in self._roster.items():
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

    def _commit(self, changes: Changes) -> None:
        changes.set_state(self._status, self._counters)
        self._writer.commit(changes)
