"""How much smaller a fault's failure is at the end than the first one found for it, and what shrinking costs.

python benchmarks/shrinking.py examples/mnist.yaml --time 60s
"""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import typer

import fuzzer
from fuzzer.engine.head import Head
from fuzzer.engine.worker import Worker


def main(config: Path, executions: int | None = None, time: str | None = None) -> None:
    """The store keeps the smallest failures only, so the others are noted on their way in."""
    found: dict[tuple[int, int], list] = {}
    seconds, store, shrink = [], Head._store, Worker._shrink

    def noting(head, finding, *rest):
        if finding.test.outcome is not None:
            found.setdefault((finding.test.origin, finding.test.outcome), []).append(finding.test)
        store(head, finding, *rest)

    def timing(*args):
        started = perf_counter()
        shrink(*args)
        seconds.append(perf_counter() - started)

    with TemporaryDirectory() as folder, patch.object(Head, "_store", noting), patch.object(Worker, "_shrink", timing):
        status = fuzzer.run(config, folder, executions=executions, time=time, workers=0)

    def best(tests):
        return min(tests, key=lambda test: (test.is_chosen, test.distance))

    stages = {
        "first found": [tests[0] for tests in found.values()],
        "smallest found": [best([test for test in tests if not test.shrunk_from]) for tests in found.values()],
        "shrunk": [best(tests) for tests in found.values()],
    }
    print(f"{status.faults} faults in {status.executions:,} executions and {status.seconds:.1f} s.")
    print(f"Shrinking took {sum(seconds):.1f} s, {sum(seconds) / status.seconds:.0%} of that.")
    for name, tests in stages.items():
        ratio = median(test.distance / first.distance for test, first in zip(tests, stages["first found"], strict=True))
        print(
            f"{name}: median distance {median(test.distance for test in tests):.2f}, "
            f"{median(len(test.recipe) for test in tests)} operators; median ratio to the first {ratio:.2f}"
        )


if __name__ == "__main__":
    typer.run(main)
