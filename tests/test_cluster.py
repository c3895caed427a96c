"""Real Ray, each time inside a network namespace that has only loopback, where the system allows one."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from fuzzer import UserError
from fuzzer.cluster.placement import Needs, Placement
from fuzzer.config import Limits
from tests.support import ROOT, TRACEFUZZ, assert_consistent, namespace_prefix


def python(script, *args):
    command = [*namespace_prefix(), sys.executable, "-c", script, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def addresses(log, calls):
    lines = [line for line in log.splitlines() if re.search(rf"\b({calls})\(", line)]
    return {found for line in lines for found in re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', line)}


@pytest.mark.ray
def test_a_local_campaign_listens_on_loopback_only_and_contacts_nothing_else(toy, out, tmp_path):
    if not namespace_prefix() or not shutil.which("strace"):
        pytest.skip("needs strace and a network namespace")
    log = tmp_path / "calls.log"
    watch = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmmsg", "-s", "0", "-o", log]
    # Long enough for the dashboard's start-up work, which is where Ray would probe cloud metadata.
    args = ["run", toy, "--out", out, "--workers", "2", "--time", "6s", "--json"]
    done = subprocess.run([*namespace_prefix(), *watch, *TRACEFUZZ, *args], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    for calls in ("bind", "connect|sendto|sendmmsg"):
        assert set() < addresses(log.read_text(), calls) <= loopback

    status = json.loads(done.stdout)
    assert status["dashboard"].startswith("http://127.0.0.1:") and status["dashboard"] in done.stderr
    assert re.search(r"executions, [\d,.]+ a second, btcov [\d.]+%, \d+ faults, 0:0\d left", done.stderr)
    assert len({worker["pid"] for worker in status["workers"]}) == 2
    assert all(worker["executions"] for worker in status["workers"])
    assert sum(worker["executions"] for worker in status["workers"]) == status["executions"]
    assert_consistent(out)


@pytest.mark.ray
def test_the_dashboard_lists_the_actors_and_asks_for_its_token(toy, out):
    script = """
import json, os, pathlib, sys, time, requests
import ray  # As a user's own program may have, before tracefuzz could set anything.
import fuzzer

seen, environment = {}, dict(os.environ)
def look(status):
    if status.executions and not seen:
        url, token = f"{status.dashboard}/api/v0/actors", (pathlib.Path.home() / ".ray/auth_token").read_text()
        seen["anonymous"] = requests.get(url).status_code
        reply = requests.get(url, headers={"Authorization": f"Bearer {token.strip()}"}).json()
        seen["actors"] = sorted(actor["class_name"] for actor in reply["data"]["result"]["result"])
        seen["nodes"] = [node["NodeManagerAddress"] for node in ray.nodes()]
status = fuzzer.run(sys.argv[1], sys.argv[2], executions=20_001, workers=3, on_progress=look)
left = {"running": ray.is_initialized(), "home": os.environ["HOME"] == environment["HOME"]}
print(json.dumps(seen | left | {"executions": status.executions}))
"""
    assert python(script, toy, out) == {
        "anonymous": 401,
        "actors": ["Head", "Worker", "Worker", "Worker"],
        "nodes": ["127.0.0.1"],
        "running": False,
        "home": True,
        "executions": 20_001,
    }


@pytest.mark.ray
def test_joining_a_cluster_gives_each_gpu_a_worker(toy, out):
    """Ray assigns GPUs that it is told of whether or not they exist, which tests placement anywhere."""
    with (toy.parent / "model.py").open("a") as file:
        file.write("\nimport os\nPath(__file__).with_name(f'gpu-{os.environ.get(\"CUDA_VISIBLE_DEVICES\")}').touch()\n")
    script = """
import json, os, subprocess, sys, ray
from fuzzer.cluster.session import ray_session
with ray_session(None, cpus=2, gpus=2):
    address = ray.get_runtime_context().gcs_address
    os.environ["RAY_AUTH_MODE"] = "token"
    sys.exit(subprocess.run([*sys.argv[1:], "--address", address]).returncode)
"""
    status = python(script, *TRACEFUZZ, "run", toy, "--out", out, "--executions", 5000, "--json")
    assert (status["executions"], len(status["workers"])) == (5000, 2)
    assert toy.with_name("gpu-0").exists() and toy.with_name("gpu-1").exists()


@pytest.mark.parametrize(
    ("limits", "totals", "expected"),
    [
        ({}, {"CPU": 2}, (2, 1, 0)),
        ({}, {"CPU": 64, "GPU": 4}, (4, 1, 1)),
        ({"device": "cpu"}, {"CPU": 8, "GPU": 4}, (8, 1, 0)),
        ({}, {"CPU": 16, "memory": 5 * 2**30}, (4, 4, 0)),
        ({"workers": 1}, {"CPU": 8}, (1, 8, 0)),
        ({"workers": 5}, {"CPU": 2}, (5, 0.3333, 0)),
        ({"workers": 3}, {"CPU": 16, "GPU": 2}, (3, 1, 0.5)),
    ],
)
def test_placement(limits, totals, expected):
    assert Placement.of(Limits(**limits), {"memory": 2**40} | totals, 1, Needs(2**20)) == Placement(*expected)


def test_a_model_that_needs_two_threads_gets_half_as_many_workers():
    assert Placement.of(Limits(), {"CPU": 8, "memory": 2**40}, 1, Needs(0, threads=2)) == Placement(4, 2, 0)


def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(UserError, match="sees no GPU"):
        Placement.of(Limits(device="cuda"), {"CPU": 2}, 1, Needs(0))


def test_cluster_yaml_fits_ray_s_schema(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    assert "nightly" not in str(config) and "ray-wheels" not in str(config)
