"""A campaign's executions a second, through the command line, beside the model's bare forward pass.

python benchmarks/speed.py examples/mnist.yaml --strategy deepstellar --strategy random
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from bare import bare_rate

LAUNCH = Path(__file__).parents[1] / "launch.py"


def main(
    configs: list[Path],
    strategy: Annotated[list[str] | None, typer.Option(help="May be given several times.")] = None,
    time: str = "30s",
    workers: int | None = None,
) -> None:
    print("| Campaign | Strategy | Executions a second | Bare forward pass | Ratio | Faults |\n|" + " --- |" * 6)
    for config in configs:
        after, how = bare_rate(config)
        for name in strategy or ["auto"]:
            with TemporaryDirectory() as folder:
                options = ["--out", folder, "--time", time, "--strategy", name, "--json"]
                options += [] if workers is None else ["--workers", str(workers)]
                done = subprocess.run([sys.executable, LAUNCH, "run", config, *options], capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            # A shared machine's speed drifts, so the yardstick is taken on both sides of each campaign.
            before, (after, how) = after, bare_rate(config)
            bare = (before + after) / 2
            status = json.loads(done.stdout)
            rate = status["executions"] / status["seconds"]
            cells = [config.stem, name, f"{rate:,.1f}", f"{bare:,.1f} ({how})", f"{rate / bare:.2f}"]
            print(f"| {' | '.join(cells)} | {status['faults']} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
