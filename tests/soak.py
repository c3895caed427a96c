"""Runs a campaign on Ray, kills some part of it every so often, and then checks every invariant of its store.

python -m tests.soak examples/mnist.yaml --minutes 30
"""

import random
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import typer

import fuzzer
from tests.support import assert_consistent, assert_reproducible, command, wait_for

VICTIMS = {"worker": "ray::Worker", "head": "ray::Head", "raylet": "raylet", "gcs": "gcs_server"}
# The run must survive the others.
EXIT_STATUSES = {"driver": -9, "everything": -9, "raylet": 3, "gcs": 3}


def _kill(driver: psutil.Process, victim: str, draw: random.Random) -> bool:
    """Whether there was such a process."""
    with suppress(psutil.NoSuchProcess):
        family = driver.children(recursive=True)
        if victim in VICTIMS:
            named = [each for each in family if Path("".join(each.cmdline()[:1])).name.startswith(VICTIMS[victim])]
            chosen = draw.sample(named, min(len(named), 1))
        else:
            chosen = [driver, *family * (victim == "everything")]
        for process in chosen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(chosen)
    return False


def main(config: Path, minutes: float = 30, seconds_between_kills: float = 60, seed: int = 0) -> None:
    draw, kills, endings, everyone = random.Random(seed), Counter(), Counter(), set()
    with TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w+") as log:
        out = Path(scratch) / "campaign"

        def start(*arguments):
            return subprocess.Popen(command(*arguments), stdout=log, stderr=log)

        process, seen, victim = start("run", config, "--out", out, "--time", f"{minutes}m"), None, None
        next_kill = draw.uniform(0.5, 1.5) * seconds_between_kills
        wait_for(out, lambda status: status.executions, process)
        while process.poll() != 0:
            if process.returncode is not None:
                endings[process.returncode] += 1
                log.seek(0)
                assert process.returncode == EXIT_STATUSES.get(victim), log.read()[-3000:]
                log.seek(0, 2)
                process, victim = start("resume", out), None
            with suppress(psutil.NoSuchProcess):
                everyone.update(psutil.Process(process.pid).children(recursive=True))
            status = fuzzer.status(out)
            figures = (status.executions, status.failures, status.faults, status.queue, *status.coverage.values())
            assert seen is None or all(now >= before for now, before in zip(figures, seen, strict=True)), "a loss"
            if status.seconds > next_kill and figures != seen and not status.is_spent:
                next_kill += draw.uniform(0.5, 1.5) * seconds_between_kills
                victim = draw.choice([*VICTIMS, "worker", "head", "driver", "everything"])
                print(f"{status.seconds:.0f} s, {status.executions:,} executions: killing {victim}", flush=True)
                kills[victim] += _kill(psutil.Process(process.pid), victim, draw)
            seen = figures
            time.sleep(0.5)
        status = fuzzer.status(out)
        assert status.state == "finished" and status.seconds >= 60 * minutes
        assert_consistent(out)
        assert_reproducible(out)
        left = [each for each in psutil.wait_procs(everyone, timeout=30)[1] if each.status() != psutil.STATUS_ZOMBIE]
        assert not left, left
        size = (out / "campaign.lmdb").stat().st_size / 1e6
        print(f"Kills: {dict(kills)}. Exit statuses before a resume: {dict(endings)}.")
        print(f"Sound: {status.executions:,} executions, {status.faults} faults, {size:.0f} MB.")


if __name__ == "__main__":
    typer.run(main)
