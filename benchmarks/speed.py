"""A campaign's executions a second, through the command line, beside the model's bare forward pass.

python benchmarks/speed.py examples/mnist.yaml --case auto --case deepstellar,scouting=false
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
    case: Annotated[list[str] | None, typer.Option(help="A strategy, then any settings, with commas between.")] = None,
    time: str = "30s",
) -> None:
    print("| Model | Case | Executions a second | Bare forward pass | Ratio | Faults |\n|" + " --- |" * 6)
    for config in configs:
        after = None
        for name in case or ["auto"]:
            strategy, *settings = name.split(",")
            with TemporaryDirectory() as folder:
                options = ["--out", folder, "--time", time, "--strategy", strategy, "--json"]
                options += [f"--set={setting}" for setting in settings]
                done = subprocess.run([sys.executable, LAUNCH, "run", config, *options], capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                # A shared machine's speed drifts, so the yardstick is taken between the campaigns.
                before, after = after, bare_rate(Path(folder), like=after)
            status = json.loads(done.stdout)
            rate, bare = status["executions"] / status["seconds"], ((before or after).rate + after.rate) / 2
            how = f"{after.processes} x {after.threads} threads, batch {after.batch}"
            cells = [config.stem, name, f"{rate:,.1f}", f"{bare:,.1f} ({how})", f"{rate / bare:.2f}", status["faults"]]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
