"""Campaigns on a real cluster: launched from elsewhere, watched, and losing their parts."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
import psutil
import pytest

import fuzzer
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import CRASHED, HUNG
from tests.nodes import ADDRESS, CLIENT, DASHBOARD, METRICS_PORT, RAY, Cluster, until, vanish
from tests.support import ROOT, TRACEFUZZ, add_code, assert_consistent, cli_json, namespace_prefix, wait_for
from tests.test_resume import assert_gone, assert_nothing_lost, started

pytestmark = pytest.mark.ray

# While the file `slow` exists, the campaign is kept from reaching its budget.
PACED = """
import os, time
quick = Reader.forward
def forward(self, images):
    if Path({slow!r}).exists() and len(images) > 8:
        time.sleep(len(images) / 2000)
    return quick(self, images)
Reader.forward = forward
"""


@pytest.fixture(scope="module")
def cluster():
    if not namespace_prefix():
        pytest.skip("needs a network namespace")
    with TemporaryDirectory(dir="/tmp", prefix="t") as folder:  # Ray's sockets need a short path.
        cluster = Cluster(Path(folder))
        yield cluster
        cluster.close()


def moved(toy, folder):
    return Path(shutil.move(toy.parent, folder / toy.parents[1].name)) / toy.name


def final(process):
    output, errors = process.communicate(timeout=90)
    assert process.returncode == 0, errors
    return json.loads(output), errors


def test_losing_a_worker_a_node_the_head_and_the_driver(cluster, toy, out, tmp_path):
    toy, slow = moved(toy, cluster.head_only), tmp_path / "slow"
    # Only the head has these weights, and they are not in the project's folder.
    weights = shutil.move(toy.with_name("weights.pt"), cluster.head_only / "elsewhere.pt")
    toy.with_name("model.py").write_text(
        toy.with_name("model.py").read_text().replace('Path(__file__).with_name("weights.pt")', repr(str(weights)))
    )
    add_code(toy, PACED.format(slow=str(slow)))
    slow.touch()
    options = ["--address", ADDRESS, "--json"]
    budget = ["--executions", 600_000, "--set", "timeout=6s"]

    def goes_on(number, restarts):
        """Until that worker has been replaced so often, and has finished a job."""
        status = wait_for(out, lambda s: any((w.number, w.restarts) == (number, restarts) for w in s.workers), driver)
        done = status.workers[number].executions
        return wait_for(out, lambda s: s.workers[number].executions > done, driver)

    with cluster.started(*TRACEFUZZ, "run", toy, "--out", out, *budget, *options) as driver:
        shown = goes_on(1, 0)
        node = cluster.add_node("--num-cpus=1")
        os.kill(shown.workers[0].pid, signal.SIGKILL)
        os.kill(shown.workers[1].pid, signal.SIGSTOP)
        goes_on(0, 1), goes_on(1, 1), goes_on(2, 0)
        assert_gone([psutil.Process(pid) for pid in [shown.workers[1].pid] if psutil.pid_exists(pid)])

        shown = fuzzer.status(out)
        (head,) = (actor for actor in cluster.actors().values() if actor["class_name"] == "Head")
        os.kill(head["pid"], signal.SIGKILL)
        vanish(node)
        until(lambda: any(name.endswith("head.1") for name in cluster.actors()))
        done = assert_nothing_lost(shown, out).executions
        shown = wait_for(out, lambda s: s.executions > done + 1000 and sum(w.rate == 0 for w in s.workers) == 1, driver)
        assert sum(worker.executions for worker in shown.workers) == shown.executions
    slow.unlink()
    status = cluster.json("resume", out, "--workers", 1, "--address", ADDRESS)
    assert (status["executions"], status["error_faults"], len(status["workers"])) == (600_000, 0, 1)
    assert_nothing_lost(shown, out)
    assert not cluster.actors()


@pytest.mark.parametrize(("action", "outcome"), [("ctypes.string_at(0)", CRASHED), ("time.sleep(999)", HUNG)])
def test_a_mutant_that_brings_a_worker_down_is_a_finding(cluster, toy, out, digits, action, outcome):
    add_code(
        toy,
        f"""
import ctypes, time
import numpy as np
FRAGILE = torch.tensor(np.load(Path(__file__).with_name("seeds.npz"))["x"][7]) / 255
sound = Reader.forward
def forward(self, images):
    changes = (images[:, 0] - FRAGILE).flatten(1)
    if ((changes.amax(1) - 0.06).abs() < 0.01).logical_and(changes.amin(1) >= 0).any():
        {action}
    return sound(self, images)
Reader.forward = forward
""",
    )
    settings = ["--set", "timeout=2s", "--set", "mutation.operators=[brightness, rotate]", "--strategy", "random"]
    status = cluster.json(
        "run", toy, "--out", out, "--executions", 9000, "--workers", 1, "--address", ADDRESS, *settings
    )
    assert (status["executions"], status["error_faults"]) == (9000, 1)
    with read_campaign(out) as campaign:
        ((number, test),) = (entry for entry in campaign.tests("failures") if entry[1].outcome < 0)
        change = campaign.input(number).numpy().astype(int) - campaign.input(7).numpy()
    assert (test.origin, test.outcome) == (7, outcome) and 12 < change.max() < 18
    assert "model.py" in test.error and "in forward" in test.error
    assert_consistent(out)
    (replayed,) = fuzzer.replay(out, only=[str(number)]).faults
    assert replayed.state == "remains" and "process was lost" in replayed.detail


def test_a_worker_that_is_given_up_leaves_its_jobs_to_the_others(cluster, toy, out):
    add_code(
        toy,
        """
from fuzzer.search.random import RandomSearch
class Stalling(RandomSearch):
    def step(self, queue, evaluate, size):
        if self.arena.share != (1, 2):
            super().step(queue, evaluate, size)
""",
    )
    options = ["--executions", 30_000, "--strategy", "model.py:Stalling", "--address", ADDRESS, "--json"]
    done = cluster.call(*TRACEFUZZ, "run", toy, "--out", out, *options)
    assert json.loads(done.stdout)["executions"] == 30_000 and "Worker 1 is given up" in done.stderr


def test_a_model_that_crashes_on_everything_ends_with_its_traceback(cluster, toy, out):
    add_code(toy, "import os, sys\nif 'launch' not in sys.argv[0]:\n    Reader.forward = lambda *_: os.abort()")
    done = cluster.call(*TRACEFUZZ, "run", toy, "--out", out, "--workers", 1, "--address", ADDRESS)
    assert done.returncode == 3 and "crash or hang on everything" in done.stderr and "in <lambda>" in done.stderr
    assert not cluster.actors()


def test_all_of_it_from_a_laptop_while_it_is_watched(cluster, toy, tmp_path):
    toy = moved(toy, cluster.laptop)
    (toy.parent / ".gitignore").write_text("*.pt")
    there = ["--address", CLIENT]
    with cluster.started(*TRACEFUZZ, "run", toy, "--out", "night", "--time", "1h", "--workers", 1, *there) as laptop:
        wait_for(cluster.campaigns / "night", lambda status: status.executions, laptop)
        job = next(word for line in laptop.stderr for word in line.split() if word.startswith("tracefuzz-"))
    status = cluster.json("status", "night", *there)
    assert status["state"] == "running" and status["workers"][0]["rate"] > 0

    assert_prometheus_answers_grafana(cluster, tmp_path)
    shown = cluster.call(sys.executable, ROOT / "tests/browse_dashboard.py", DASHBOARD, tmp_path / "dashboard.png")
    assert " head" in shown.stdout and " worker 0" in shown.stdout and "a second, btcov" in shown.stdout, shown.stderr

    assert cluster.call(RAY, "job", "stop", job.rstrip(","), "--address", DASHBOARD).returncode == 0
    before = fuzzer.status(cluster.campaigns / "night")
    resumed = cluster.json("resume", "night", "--executions", 1234, *there)
    assert resumed["executions"] == before.executions + 1234 and resumed["state"] == "finished"
    assert cluster.json("export", "night", toy.with_name("found.npz"), *there)["exported"] == resumed["stored"]
    assert len(np.load(toy.with_name("found.npz"))["x"]) == resumed["stored"]
    assert cluster.json("report", "night", *there, cwd=tmp_path)["faults"] == resumed["faults"]
    assert "originals broke" in (tmp_path / "report.html").read_text()
    refused = cluster.call(*TRACEFUZZ, "run", toy, "--out", "night", *there)
    assert refused.returncode == 2 and "already holds a campaign" in refused.stderr
    assert len(list((cluster.campaigns / ".projects").iterdir())) == 2  # The export changed the folder.


def assert_prometheus_answers_grafana(cluster, folder):
    job = {"job_name": "ray", "static_configs": [{"targets": [f"127.0.0.1:{METRICS_PORT}"]}]}
    job["authorization"] = {"credentials_file": str(cluster.folder / "home/.ray/auth_token")}
    (folder / "prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    panels = json.loads((ROOT / "docs/grafana.json").read_text())["panels"]

    def values(expression):
        reply = cluster.get(
            f"http://127.0.0.1:9090/api/v1/query?query={quote(expression.replace('$campaign', 'night'))}"
        )
        return [float(series["value"][1]) for series in reply.get("data", {}).get("result", ())]

    with cluster.started(
        "prometheus",
        "--web.listen-address=127.0.0.1:9090",
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        "--log.level=error",
    ):
        (executions,) = until(lambda: [value for value in values(panels[0]["targets"][0]["expr"]) if value])
        assert executions <= fuzzer.status(cluster.campaigns / "night").executions
        for panel in panels:
            assert all(values(target["expr"]) for target in panel["targets"]), panel["title"]


def test_a_submitted_job_keeps_its_store_and_files_and_shares_the_cluster(cluster, toy, out):
    submitted = moved(toy, cluster.laptop)
    shutil.copytree(submitted.parent, toy.parent)
    shutil.copy(ROOT / "launch.py", submitted.parent)
    options = ["--executions", 20_000, "--workers", 1]
    with cluster.started(*TRACEFUZZ, "run", toy, "--out", out, *options, "--address", ADDRESS, "--json") as other:
        job = [sys.executable, "launch.py", "run", "campaign.yaml", "--out", "job", *options]
        done = cluster.call(RAY, "job", "submit", "--address", DASHBOARD, "--working-dir", submitted.parent, "--", *job)
        assert done.returncode == 0, done.stdout + done.stderr
        assert final(other)[0]["executions"] == 20_000
    with read_campaign(cluster.campaigns / "job") as campaign:
        assert campaign.status().executions == 20_000
        assert Path(campaign.manifest().root).is_relative_to(cluster.campaigns)


def test_gpus_are_shared_in_fractions_and_a_wait_for_more_is_not_silent(cluster, toy, out, tmp_path):
    """Ray assigns GPUs that it is told of whether or not they exist, which tests placement anywhere."""
    toy = moved(toy, cluster.head_only)
    with toy.with_name("big.bin").open("wb") as file:
        file.truncate(600 * 2**20)
    add_code(toy, "import os\nassert Path(__file__).with_name('big.bin').stat().st_size == 600 * 2**20")
    add_code(toy, f"Path({str(tmp_path)!r}, f'gpu-{{os.environ.get(\"CUDA_VISIBLE_DEVICES\")}}').touch()")
    node = cluster.add_node("--num-cpus=1", "--num-gpus=1")
    args = ["--executions", 9000, "--workers", 3, "--set", "gpus_per_worker=0.5", "--set", "grid.partitions=7"]
    with cluster.started(*TRACEFUZZ, "run", toy, "--out", out, *args, "--address", ADDRESS, "--json") as driver:
        status, errors = final(driver)
    tasks = cluster.get(f"{DASHBOARD}/api/v0/tasks?filter_keys=name&filter_predicates=%3D&filter_values=profile")
    vanish(node)
    assert (status["executions"], len(status["workers"])) == (9000, 2) and (tmp_path / "gpu-0").exists()
    assert "waiting for 0.5 GPU" in errors and tasks["data"]["result"]["result"]


@pytest.mark.cuda
@pytest.mark.parametrize("workers", [1, 3])
def test_actors_on_a_real_gpu_with_a_kill_and_a_resume(toy, out, workers):
    with started("run", toy, "--out", out, "--workers", workers, "--executions", 10**10) as driver:
        shown = wait_for(out, lambda status: len(status.workers) == workers and status.executions, driver)
        os.kill(shown.workers[0].pid, signal.SIGKILL)
        shown = wait_for(out, lambda status: status.workers[0].restarts and status.workers[0].rate, driver)
    assert cli_json("resume", out, "--executions", 10**5)["workers"][0]["device"] == "cuda:0"
    assert_nothing_lost(shown, out)
