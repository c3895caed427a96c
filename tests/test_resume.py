"""Nothing that `status` has shown is lost: real kills, and a really full disk."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import torch

import fuzzer
from tests.support import (
    TRACEFUZZ,
    add_code,
    assert_consistent,
    assert_reproducible,
    cli_json,
    command,
    contents,
    run,
    wait_for,
)

FOREVER = ["--executions", 10**9]


@contextmanager
def started(*args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command(*args, "--json"), start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_nothing_lost(shown, folder):
    now = fuzzer.status(folder)
    for name in ("executions", "seconds", "queue", "failures", "faults", "seeds_broken"):
        assert getattr(now, name) >= getattr(shown, name)
    assert all(now.coverage[name] >= value for name, value in shown.coverage.items())
    assert_consistent(folder)
    return now


def test_sigkill_at_random_moments(toy, out):
    args, executions = ["run", toy, "--out", out, "--workers", 0, *FOREVER], 0
    for delay in random.Random(0).choices(range(150), k=4):
        with started(*args) as process:
            wait_for(out, lambda status, before=executions: status.executions > before, process)
            time.sleep(delay / 1000)
            shown = fuzzer.status(out)
            assert shown.state == "running"
        now = assert_nothing_lost(shown, out)
        assert now.state == "stopped"
        args, executions = ["resume", out], now.executions
    assert fuzzer.resume(out, executions=777).executions == executions + 777
    assert_reproducible(out)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_stops_cleanly(toy, out, workers, stop):
    with started("run", toy, "--out", out, "--workers", workers, *FOREVER) as process:
        shown = wait_for(out, lambda status: status.executions > 2000, process)
        family = psutil.Process(process.pid).children(recursive=True)
        # A terminal signals the whole group; a service manager may signal one process.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        printed = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 128 + stop
    assert assert_nothing_lost(shown, out).executions == printed["executions"]
    assert printed["state"] == "stopped"
    assert_gone(family)


def assert_gone(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 15
    while (alive := [process for process in processes if is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not alive


@pytest.mark.ray
def test_a_killed_ray_campaign_is_resumed_at_once_with_other_workers(toy, out):
    with started("run", toy, "--out", out, "--workers", 2, *FOREVER) as process:
        shown = wait_for(
            out, lambda status: all(w.executions > 2000 for w in status.workers) and status.workers, process
        )
        family = psutil.Process(process.pid).children(recursive=True)
    resumed = cli_json("resume", out, "--workers", 1, "--executions", 5000)
    assert [worker["executions"] for worker in resumed["workers"]] == [5000]
    assert resumed["executions"] >= shown.executions + 5000
    assert_nothing_lost(shown, out)
    assert_gone(family)


@pytest.mark.ray
def test_the_death_of_ray_itself_is_no_failed_gate(toy, out):
    with started("run", toy, "--out", out, "--workers", 1, *FOREVER) as process:
        shown = wait_for(out, lambda status: status.executions, process)
        family = psutil.Process(process.pid).children(recursive=True)
        next(each for each in family if each.name() == "gcs_server").kill()
        printed = json.loads(process.communicate(timeout=50)[0])
    assert process.returncode == 3 and "tracefuzz resume" in printed["error"]
    assert_gone(family)
    assert_nothing_lost(shown, out)


def test_a_full_disk(toy, out, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=1500k tmpfs {disk}"
    if subprocess.run(["env", *mounted, mount], capture_output=True).returncode:
        pytest.skip("this system does not allow mounting a small disk")
    script = f'{mount} && "$@"; status=$?; cp -r {disk}/c {out}; exit $status'
    args = ["run", toy, "--out", disk / "c", "--workers", 0, "--set", "keep=all", *FOREVER]
    done = subprocess.run([*mounted, script, "sh", *TRACEFUZZ, *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 3 and "disk may be full" in done.stderr and "Traceback" not in done.stderr
    assert_consistent(out)
    before = fuzzer.status(out)
    assert before.stored and fuzzer.resume(out, executions=500).executions == before.executions + 500
    assert_nothing_lost(before, out)


def test_resume_finishes_the_budget_without_profiling(toy, out, tmp_path, monkeypatch):
    def interrupt(status):
        if status.executions > 1000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fuzzer.run(toy, out, executions=5000, workers=0, on_progress=interrupt)
    queue = [entry for entry in contents(out) if "outcome" not in entry[1]]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setattr("abstraction.Abstraction.fit", lambda *_: pytest.fail("profiled again"))
    assert fuzzer.resume(out).executions == 5000
    assert contents(out)[: len(queue)] == queue
    assert fuzzer.resume(out).executions == 5000
    seconds = fuzzer.status(out).seconds
    assert fuzzer.resume(out, time=0.2).seconds >= seconds + 0.2
    assert_consistent(out)


def change_weights(toy):
    weights = torch.load(toy.with_name("weights.pt"))
    weights["head.bias"][0] += 1e-3
    torch.save(weights, toy.with_name("weights.pt"))


def change_data(path, array):
    arrays = dict(np.load(path))
    arrays[array][-1] ^= 1
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (change_weights, "resume: the weights of model.py:load changed"),
        (lambda toy: change_data(toy.with_name("seeds.npz"), "x"), "resume: the seeds in seeds.npz changed"),
        (lambda toy: change_data(toy.with_name("seeds.npz"), "y"), "resume: the seeds in seeds.npz changed"),
        (lambda toy: change_data(toy.with_name("train.npz"), "x"), "resume: the training data in train.npz changed"),
        (
            lambda toy: add_code(toy, "old = Reader.forward\nReader.forward = lambda m, x: old(m, x / 2)"),
            "model's code",
        ),
    ],
)
def test_resume_refuses_what_changed_and_says_which(toy, out, change, message):
    before = run(toy, out, 100)
    change(toy)
    with pytest.raises(fuzzer.UserError, match=message):
        fuzzer.resume(out, executions=100)
    assert fuzzer.status(out) == before


def test_resume_accepts_a_moved_project_and_data_saved_again(toy, tmp_path):
    run(toy, toy.parent / "runs/one", 100)
    np.savez_compressed(toy.with_name("seeds.npz"), **dict(np.load(toy.with_name("seeds.npz"))))
    shutil.move(toy.parent, tmp_path / "moved")
    assert fuzzer.resume(tmp_path / "moved/runs/one", executions=100).executions == 200
