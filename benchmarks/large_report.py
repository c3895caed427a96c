"""The time and size of a report on 100,000 stored failures, beside reading them all once.

python benchmarks/large_report.py examples/mnist.yaml
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import typer

import fuzzer
from fuzzer.store.campaign import read_campaign

LAUNCH = Path(__file__).parents[1] / "launch.py"


def main(config: Path, failures: int = 100_000) -> None:
    with TemporaryDirectory() as folder:
        status = fuzzer.run(config, folder, executions=10_000, workers=0, set={"keep": "all", "shrink": 0})
        while status.stored < failures:
            status = fuzzer.resume(folder, executions=50_000)
        started = perf_counter()
        with read_campaign(Path(folder)) as campaign:
            stored = sum(1 for _ in campaign.tests("failures"))
        reading, started = perf_counter() - started, perf_counter()
        subprocess.run([sys.executable, LAUNCH, "report", folder], check=True)
        seconds, size = perf_counter() - started, Path(folder, "report.html").stat().st_size
    print(f"{stored:,} stored failures: {seconds:.1f} s and {size / 1e6:.1f} MB. Reading them takes {reading:.1f} s.")


if __name__ == "__main__":
    typer.run(main)
