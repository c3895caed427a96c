"""Real Ray, each time inside a network namespace that has only loopback, where the system allows one."""

import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml

from fuzzer import UserError
from fuzzer.cluster.parcels import pack_models, unpack_models
from fuzzer.cluster.placement import Needs, Placement, Supply
from fuzzer.config import Limits, read_config
from fuzzer.engine.pace import Pace
from fuzzer.model.target import Target
from fuzzer.project import Project
from fuzzer.setup.profiling import load_or_fit
from fuzzer.setup.subject import load_subject
from fuzzer.shipment import Shipment
from tests.support import ROOT, TRACEFUZZ, add_code, assert_consistent, cli, namespace_prefix, run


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


@pytest.mark.parametrize(
    ("limits", "nodes", "supply", "expected"),
    [
        ({}, [{"CPU": 2}], {}, (2, 1, 0)),
        ({}, [{"CPU": 64, "GPU": 4}], {}, (4, 1, 1)),
        ({"device": "cpu"}, [{"CPU": 8, "GPU": 4}], {}, (8, 1, 0)),
        ({}, [{"CPU": 16, "memory": 5 * 2**30}], {}, (4, 4, 0)),
        ({"workers": 1}, [{"CPU": 8}], {}, (1, 8, 0)),
        ({"workers": 1}, [{"CPU": 8}], {"is_shared": True}, (1, 1, 0)),
        ({"workers": 5}, [{"CPU": 2}], {}, (5, 0.3333, 0)),
        ({"workers": 3}, [{"CPU": 16, "GPU": 2}], {}, (3, 0.5, 0.5)),
        ({"gpus_per_worker": 0.3}, [{"CPU": 8}, {"CPU": 1, "GPU": 2}], {}, (6, 0.15, 0.3)),
        ({"workers": 16}, [{"CPU": 0}], {"most_cpus": 32, "is_shared": True}, (16, 1, 0)),
        ({}, [{"CPU": 8}], {"most_gpus": 4}, (1, 1, 1)),
        ({"workers": 4}, [{"CPU": 8, "GPU": 1}], {"most_gpus": 4}, (4, 1, 1)),
    ],
)
def test_placement(limits, nodes, supply, expected):
    nodes = [{"memory": 2**40} | node for node in nodes]
    placement = Placement.of(Limits(**limits), Supply(nodes, **supply), Needs(2**20))
    assert (placement.workers(nodes), placement.cpus, placement.gpus) == expected


def test_a_model_that_needs_two_threads_gets_half_as_many_workers():
    assert Placement.of(Limits(), Supply([{"CPU": 8, "memory": 2**40}]), Needs(0, threads=2)) == Placement(4, 2, 0)


@pytest.mark.parametrize("limits", [{"device": "cuda"}, {"gpus_per_worker": 0.5}])
def test_asking_for_a_gpu_that_is_not_there(limits):
    with pytest.raises(UserError, match="sees no GPU"):
        Placement.of(Limits(**limits), Supply([{"CPU": 2}]), Needs(0))


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_profile_that_was_spread_over_workers_is_the_same(toy, tmp_path, monkeypatch, offset):
    add_code(toy, f"class Far(nn.Module):\n    forward = lambda self, x: x + {offset}")
    add_code(toy, "def far():\n    model = load()\n    model.head = nn.Sequential(Far(), model.head)\n    return model")
    settings = {"model": "model.py:far", "layer": "head.0", "criteria": {"kmnc": None}, "oracle": "classes"}
    np.save(toy.with_name("unlabelled.npy"), np.load(toy.with_name("seeds.npz"))["x"])
    subject = load_subject(Project(*read_config(toy, settings | {"seeds": "unlabelled.npy"})))
    monkeypatch.setattr("fuzzer.setup.profiling.Pace.of", lambda *_: Pace(64, 64, 64))
    worker, profiles = Target(subject.project, torch.device("cpu")), []
    for spread in (None, lambda tasks: (pickle.loads(pickle.dumps(task))(worker) for task in tasks)):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(len(profiles))))
        profiles.append(load_or_fit(subject, spread))
    torch.testing.assert_close(profiles[0].components, profiles[1].components, atol=1e-4, rtol=0)
    torch.testing.assert_close(profiles[0].ranges, profiles[1].ranges)
    assert profiles[0].chain.visits.sum() == profiles[1].chain.visits.sum() == 1697


def test_what_is_sent_of_a_project(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEFUZZ_HOME", str(tmp_path / "node"))
    monkeypatch.setenv("HOME", str(tmp_path))
    run(toy, toy.parent / "campaign", 1)
    for name in (".env", ".git/config", "venv/pyvenv.cfg", "big/data", "photos/a.png", "lib/helper.py", "../far/w.pt"):
        (toy.parent / name).parent.mkdir(exist_ok=True)
        (toy.parent / name).write_text(name)
    for name in ("outside.py", "its_helper.py", "private.txt"):
        (tmp_path / name).touch()
    (toy.parent / "loop").symlink_to(".")
    settings = {
        "reset": "../outside.py:reset",
        "train": "photos",
        "seeds": "~/project/seeds.npz",
        "ship": {"exclude": "big", "include": "../far"},
    }
    project = Project(*read_config(toy, settings))
    always = {
        "campaign.yaml",
        "model.py",
        "weights.pt",
        "seeds.npz",
        "train.npz",
        "helper.py",
        "w.pt",
        "outside.py",
        "its_helper.py",
    }
    assert {file.name for file in Shipment(project, with_data=False).files} == always
    copy = Shipment(project, with_data=True).kept_here()
    assert {file.name for file in copy.mirror.rglob("*") if file.is_file()} == always | {"a.png"}
    again = Shipment(copy, with_data=True).kept_here()
    for name in ("~/project/seeds.npz", str(toy), "../far/w.pt"):
        assert again.path(name).is_relative_to(again.mirror) and again.path(name).is_file()


def test_models_that_torch_will_not_pickle_can_be_sent(toy):
    linear, x = torch.nn.Linear(3, 2), torch.ones(1, 3)
    models = [torch.jit.trace(linear, x), torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2))]
    for model, received in zip(models, unpack_models(Project(*read_config(toy, {})), pack_models(models)), strict=True):
        assert torch.equal(model(x), received(x))


def test_cluster_yaml_fits_ray_s_schema(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    assert "nightly" not in str(config) and "ray-wheels" not in str(config)
    gpu = config["available_node_types"]["gpu"]
    assert (
        gpu["min_workers"] < gpu["max_workers"] and gpu["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
    )


@pytest.mark.parametrize("address", ["127.0.0.1:6399", "ray://127.0.0.1:6399", "http://127.0.0.1:8265"])
def test_a_wrong_address_is_refused(address):
    done = cli("status", "campaign", "--address", address)
    assert done.returncode == 2 and "ray://HOST:10001" in done.stderr
