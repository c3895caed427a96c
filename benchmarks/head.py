"""A simulation: how many H100 workers one head can feed.

python benchmarks/head.py examples/mnist.yaml

One real worker fuzzes here, in jobs as large as a GPU's. Each of its results is then handed in by every one of many
pretended workers, through Ray, to a real head and store. They all find the same things at the same moment, so the head
stores each once and must recheck it from all the others. Real workers would learn from each other, and soon send less.
"""

import shutil
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import typer

import fuzzer
from fuzzer.cluster.chair import Chair
from fuzzer.cluster.session import ray_session
from fuzzer.engine.head import Head
from fuzzer.engine.messages import Result
from fuzzer.engine.worker import Worker
from fuzzer.setup.resuming import reload_target
from fuzzer.store.records import Budget, WorkerStatus

H100_RATE = 1.1e6


def record(folder: Path, executions: int) -> list[Result]:
    with closing(Head(folder)) as head:
        worker, results = Worker(head.briefing(), reload_target(folder, {})), []
        head.begin(Budget(executions), None)
        head.join(WorkerStatus(0, "", "cuda:0"))
        while job := head.assign(0):
            result = worker.run(job)
            # The head cuts down what it is given, and the copies must be as a worker sends them.
            results.append(ray.cloudpickle.loads(ray.cloudpickle.dumps(result)))
            head.merge(result)
    return results


def replay(folder: Path, results: list[Result], workers: int) -> list[float]:
    """The seconds that the head takes over each round of results, with all of them waiting at its door."""
    with ray_session(None, cpus=2), closing(Chair("simulation", folder, Budget(10**15), None, None)) as chair:
        head, seconds = chair.session(), []
        for number in range(workers):
            head.ask("join", WorkerStatus(0, "", "cuda:0", number=number))
        jobs = [head.ask("assign", number) for number in range(workers)]
        for result in results:
            handed = [ray.put(replace(result, job=job.number, worker=job.worker)) for job in jobs]
            started = time.perf_counter()
            jobs = [job for _, job in ray.get([head.actor.exchange.remote(each) for each in handed])]
            seconds.append(time.perf_counter() - started)
    return seconds


def main(config: Path, executions: int = 12_000_000, workers: int = 64) -> None:
    with TemporaryDirectory() as scratch:
        fuzzer.run(config, f"{scratch}/recorded", executions=1, workers=0, set={"shrink": 0})
        shutil.copytree(f"{scratch}/recorded", f"{scratch}/replayed")
        results = record(Path(scratch, "recorded"), executions)
        seconds = replay(Path(scratch, "replayed"), results, workers)
    print("| Each worker's executions | Findings a job | Head's ms a job | Busy | Workers at half load |")
    done = [sum(result.executions for result in results[: place + 1]) for place in range(len(results))]
    for low, high in ((0, 1e6), (1e6, 4e6), (4e6, 8e6), (8e6, executions)):
        if rounds := [place for place, total in enumerate(done) if low < total <= high]:
            spent, jobs = sum(seconds[place] for place in rounds), len(rounds)
            busy = spent / (sum(results[place].executions for place in rounds) / H100_RATE)
            findings = sum(len(results[place].findings) for place in rounds) / jobs
            cells = f"{findings:,.0f} | {1e3 * spent / jobs / workers:.1f} | {busy:.0%} | {workers * 0.5 / busy:.0f}"
            print(f"| {low / 1e6:g} to {high / 1e6:g} million | {cells} | ({spent:.1f} s in all)")


if __name__ == "__main__":
    typer.run(main)
