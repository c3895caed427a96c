"""More workers: the rate of two single-core ones beside one, and what eight find at the same executions as one.

python benchmarks/scaling.py examples/mnist.yaml
"""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import ray
import typer

import fuzzer
from fuzzer.cluster.session import ray_session


def main(config: Path, time: str = "20s", executions: int = 200_000, repeats: int = 3) -> None:
    # On a cluster that it has joined, a campaign gives each worker one core at most.
    with ray_session(None, cpus=2):

        def campaigns(workers: int, count: int, **budget) -> list[fuzzer.Status]:
            with TemporaryDirectory() as folder:
                options = {"workers": workers, "address": ray.get_runtime_context().gcs_address, "set": {"shrink": 0}}
                return [fuzzer.run(config, f"{folder}/{seed}", seed=seed, **options, **budget) for seed in range(count)]

        rates = [(campaigns(1, 1, time=time)[0].rate, campaigns(2, 1, time=time)[0].rate) for _ in range(2)]
        one, two = map(fmean, zip(*rates, strict=True))
        print(f"One worker: {one:,.0f} a second. Two: {two:,.0f}, or {two / one:.2f} times that.", flush=True)
        for workers in (1, 8):
            runs = campaigns(workers, repeats, executions=executions)
            faults, coverage = fmean(run.faults for run in runs), fmean(run.coverage["btcov"] for run in runs)
            print(f"{workers} at {executions:,} executions: {faults:.0f} faults, BTCov {coverage:.3f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
