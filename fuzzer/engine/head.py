"""The head: it hands out the budget, decides what is new, and is the campaign's only writer."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fuzzer.engine.ledger import Ledger, Notice
from fuzzer.engine.messages import Briefing, Finding, Job, Result
from fuzzer.engine.pace import Pace
from fuzzer.engine.roster import Member, Roster
from fuzzer.engine.shrink_plan import ShrinkPlan, usual_allowance
from fuzzer.errors import StoreError
from fuzzer.store.campaign import Changes, Writer, read_campaign
from fuzzer.store.records import CRASHED, HUNG, AbstractionSize, Budget, Counters, Manifest, Status, Test, WorkerStatus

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

    def __init__(self, folder: Path, shrinking: int | None = None, seconds_between_reports: float = 0.0) -> None:
        """With `shrinking`, it only shrinks, with that many executions."""
        self._folder = folder
        with ExitStack() as stack:
            self._writer = stack.enter_context(closing(Writer(folder)))
            with read_campaign(folder) as campaign:
                self._manifest, self._status = campaign.manifest(), campaign.status()
                self._counters, self._last_point = campaign.counters(), campaign.history()[-1]
                self._ledger = Ledger(self._manifest)
                self._notices: dict[int, msgspec.Raw] = {}
                self._numbers: dict[tuple[int, bytes], int] = {}
                self._novel: set[int] = set()
                for shelf in ("queue", "failures"):
                    for number, test in campaign.tests(shelf):
                        self._remember(number, test)
            stack.pop_all()
        self._shrinking = shrinking
        self._failure: StoreError | None = None
        self._plan: ShrinkPlan | None = None
        self._roster = Roster(self._status.seconds)
        self._seconds_between_reports, self._next_report = seconds_between_reports, 0.0
        for worker in self._status.workers:
            worker.rate = 0.0

    def briefing(self) -> Briefing:
        count = len(self._manifest.seeds)
        with read_campaign(self._folder) as campaign:
            outputs = [test.output for test in campaign.originals()]
            originals = [campaign.input(number) for number in range(count)]
            return Briefing(self._manifest, campaign.profile(), originals, outputs, campaign.leads())

    def begin(self, more: Budget | None, dashboard: str | None) -> None:
        """Starts a run. `more` replaces the budget by that much more than has been spent."""
        status = self._status
        if more is not None:
            executions = more.executions and status.executions + more.executions
            status.budget = replace(more, executions=executions, seconds=more.seconds and status.seconds + more.seconds)
            status.quiet_seconds = 0.0
        status.workers, status.dashboard = [], dashboard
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

    def leave(self, worker: int, will_return: bool = False) -> None:
        """What it was promised goes back into the budget."""
        if member := self._roster.remove(worker, will_return):
            member.status.rate = 0.0
            self._commit(Changes())

    def is_done(self) -> bool:
        """The budget is spent, and the faults are shrunk."""
        plan = self._shrink_plan()
        return plan is not None and not plan.failures and not self._roster.promised()

    def assign(self, worker: int) -> Job | None:
        """The worker's next job, or None while the whole budget is spent or promised."""
        roster, member, status = self._roster, self._roster[worker], self._status
        if status.is_spent or self._shrinking is not None:
            plan = self._shrink_plan()
            failures = plan.take(member.pace, len(roster)) if plan else []
            return self._job(worker, plan.each * len(failures), None, failures) if plan and failures else None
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
        return self._job(worker, size, status.budget.seconds and time.time() + status.budget.seconds - roster.seconds())

    def merge(self, result: Result) -> None:
        """Checks a result against the truth and commits it. Only a job that is still out counts, so none twice."""
        member = self._roster.get(result.worker)
        if member is None or member.jobs.pop(result.job, None) is None:
            return
        status, changes, counters = self._status, Changes(), self._counters
        counters.backward += result.backward
        if result.failures_by_distance:
            counts = zip_longest(counters.failures_by_distance, result.failures_by_distance, fillvalue=0)
            counters.failures_by_distance = list(map(sum, counts))
        status.executions += result.executions
        status.failures += result.failures
        status.unconfirmed += result.unconfirmed
        before = (status.seconds, status.queue, status.faults)
        if self._plan is None:
            member.count(result.executions)
            status.seconds = self._roster.seconds()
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
        if is_due or status.is_spent or self._plan is not None:
            status.change = self._ledger.median_change()
            self._last_point = status.figures()
            changes.add_to_history(self._last_point)
        self._commit(changes)

    def exchange(self, result: Result) -> tuple[Status | None, Job | None]:
        """One round trip: a result in; that worker's next job out, and the figures if they are due."""
        self.merge(result)
        is_due = time.monotonic() >= self._next_report or self._status.is_spent
        job = self.assign(result.worker)
        return self.report() if is_due else None, job

    def report(self) -> Status:
        self._next_report = time.monotonic() + self._seconds_between_reports
        return replace(self._status, state="running", workers=[replace(worker) for worker in self._status.workers])

    def close(self) -> None:
        self._writer.close()

    def _job(self, worker: int, size: int, deadline: float | None, to_shrink: Sequence[Notice] = ()) -> Job:
        member, promised = self._roster[worker], self._status.executions + self._roster.promised()
        news, number = msgspec.msgpack.encode(member.news), self._counters.next_job
        self._counters.next_job += 1
        member.jobs[number], member.news = size, []
        return Job(number, worker, self._roster.share(worker), size, promised, deadline, news, to_shrink)

    def _shrink_plan(self) -> ShrinkPlan | None:
        """There is one as soon as the last fuzzing job is in."""
        is_due = self._status.is_spent or self._shrinking is not None
        if self._plan is None and is_due and not self._roster.promised():
            spent, share = (
                sum(worker.executions for worker in self._status.workers),
                self._manifest.config.get("shrink", 0),
            )
            allowance = self._shrinking or usual_allowance(spent, share, self._manifest.sizes.work)
            numbers = (self._numbers[best] for best in self._ledger.best_failures() if allowance)
            failures = [msgspec.msgpack.decode(self._notices[number], type=Notice) for number in numbers]
            # Running a mutant that ends its process, or any near it, is too costly.
            deadly = {failure.origin for failure in failures if failure.outcome in (CRASHED, HUNG)}
            wanted = [f for f in failures if f.origin not in deadly and (self._shrinking or f.shrunk_from is None)]
            self._plan = ShrinkPlan.of(wanted, allowance)
        return self._plan

    def _store(self, finding: Finding, author: int, changes: Changes) -> None:
        test, number = finding.test, self._counters.next_test
        self._counters.next_test += 1
        test.executions = self._status.executions
        if test.outcome is None:
            self._status.queue += 1
            changes.add_test("queue", number, test, finding.input)
        else:
            self._status.stored += 1
            self._status.shrunk += test.shrunk_from is not None
            self._status.failures += test.shrunk_from is not None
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
        if test.outcome is not None:
            self._numbers[test.origin, test.digest] = number
        if test.is_novel:
            self._novel.add(number)
        displaced = self._ledger.record(test)
        needless = None if displaced is None else self._numbers.pop((test.origin, displaced))
        return None if needless in self._novel else needless

    def _commit(self, changes: Changes) -> None:
        changes.set_state(self._status, self._counters)
        # Once a commit has failed, a later one would record figures for tests that were never written.
        if self._failure is not None:
            raise self._failure
        try:
            self._writer.commit(changes)
        except StoreError as error:
            self._failure = error
            raise
