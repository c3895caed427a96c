"""A campaign's figures for Ray's dashboard and for Prometheus, which sees them as `ray_tracefuzz_NAME`."""

import time

from ray.util.metrics import Gauge

from fuzzer.store.records import Status

_OF_CAMPAIGN = {
    "executions": "Mutants that the model has run",
    "current_rate": "Executions a second",
    "faults": "Originals with a wrong outcome",
    "failures": "Failing mutants seen",
    "seeds_broken": "Originals with a fault",
    "queue": "Tests in the queue",
    "quiet_seconds": "Since the last new fault or guiding coverage",
}
_OF_WORKER = {"executions": "In this run", "rate": "Executions a second", "restarts": "Times that it was replaced"}


class Gauges:
    def __init__(self, campaign: str) -> None:
        def gauge(name: str, description: str, *tags: str) -> Gauge:
            return Gauge(f"tracefuzz_{name}", description, ("campaign", *tags))

        self._tags = {"campaign": campaign}
        self._of_campaign = {name: gauge(name.removeprefix("current_"), text) for name, text in _OF_CAMPAIGN.items()}
        self._of_worker = {name: gauge(f"worker_{name}", text, "worker") for name, text in _OF_WORKER.items()}
        self._coverage = gauge("coverage", "Of the queue, in 0..1", "criterion")

    def set(self, status: Status) -> None:
        for name, gauge in self._of_campaign.items():
            gauge.set(getattr(status, name), self._tags)
        for name, value in status.coverage.items():
            self._coverage.set(value, self._tags | {"criterion": name})
        for worker in status.workers:
            for name, gauge in self._of_worker.items():
                gauge.set(getattr(worker, name), self._tags | {"worker": str(worker.number)})


def headline(status: Status) -> str:
    coverage = ", ".join(f"{name} {status.coverage[name]:.1%}" for name in status.guide)
    rate, working = f"{status.current_rate:,.0f} a second", sum(worker.rate > 0 for worker in status.workers)
    figures = f"{status.executions:,} executions, {rate}, {coverage}, {status.faults:,} faults"
    return f"{time.strftime('%X')}  {figures}, workers: {working}"
