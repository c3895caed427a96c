import json
import random
import subprocess
import sys
import time
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import fuzzer
from fuzzer import parts
from fuzzer.engine.triage import recipes_of
from fuzzer.project import Project
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import unpack

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared/data"
TRACEFUZZ = [sys.executable, str(ROOT / "launch.py")]

TOY_MODEL = """
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 24, batch_first=True)
        self.head = nn.Linear(24, 10)

    def forward(self, images):
        return self.head(self.rnn(images[:, 0])[1][0])


def load():
    model = Reader()
    model.load_state_dict(torch.load(Path(__file__).with_name("weights.pt")))
    return model
"""


@cache
def namespace_prefix() -> list[str]:
    """Runs a command with only a loopback interface. Empty where the system does not allow that."""
    for flags in (["--net"], ["--net", "--map-root-user"]):
        prefix = ["unshare", *flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def command(*args) -> list[str]:
    return [*namespace_prefix(), *TRACEFUZZ, *map(str, args)]


def cli(*args, **options) -> subprocess.CompletedProcess:
    return subprocess.run(command(*args), capture_output=True, text=True, timeout=300, **options)


def cli_json(*args, **options) -> dict:
    done = cli(*args, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def add_code(config: Path, code: str) -> None:
    with (config.parent / "model.py").open("a") as file:
        file.write(f"\n{code}\n")


def run(config, out, executions=3000, **settings):
    """A short campaign in this process, which does not shrink unless it is told to."""
    return fuzzer.run(config, out, executions=executions, workers=0, set={"shrink": 0} | settings)


def lineage(mutator, seed, depth, count=48):
    generator = torch.Generator().manual_seed(seed)
    recipes = mutator.unchanged(torch.arange(count) % len(mutator.originals))
    for _ in range(depth):
        recipes = mutator.mutate(recipes, generator)
    return recipes


def any_lineage(mutator, seed, depth, count):
    """A lineage made with every method that a search may use."""
    generator, recipes = torch.Generator().manual_seed(seed), lineage(mutator, seed, 1, count)
    for manner in random.Random(seed).choices([mutator.apply, mutator.push, mutator.refine, None], k=depth - 1):
        if manner:
            recipes = manner(recipes, mutator.draw_operators(recipes, generator), generator)
        else:
            recipes = mutator.borrow(recipes, recipes[torch.randperm(count, generator=generator)], generator)
    return recipes


def rendered(mutator, recipes):
    items = {}
    for rows in mutator.groups(recipes):
        items |= zip(rows.tolist(), mutator.render(recipes[rows]).items(), strict=True)
    return [items[row] for row in range(len(recipes))]


def wait_for(folder, condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and process.poll() is None:
        try:
            if condition(status := fuzzer.status(folder)):
                return status
        except fuzzer.UserError:
            pass
        time.sleep(0.03)
    process.kill()
    pytest.fail(f"the campaign never got there; its exit status is {process.wait()}: {process.communicate()}")


def contents(folder):
    """Everything that a campaign found, without what depends on the clock."""
    with read_campaign(Path(folder)) as campaign:
        return [
            (number, msgspec.to_builtins(test), campaign.input(number))
            for shelf in ("queue", "failures")
            for number, test in campaign.tests(shelf)
        ]


def assert_consistent(folder):
    """The figures are exactly what the stored tests add up to."""
    with read_campaign(Path(folder)) as campaign:
        status, manifest = campaign.status(), campaign.manifest()
        queue, failures = (dict(campaign.tests(shelf)) for shelf in ("queue", "failures"))
        inputs = {number: campaign.input(number) for number in [*queue, *failures]}
    assert (status.queue, status.stored) == (len(queue), len(failures))
    assert status.faults == len({(test.origin, test.outcome) for test in failures.values()})
    assert status.seeds_broken == len({test.origin for test in failures.values()})
    assert status.stored <= status.failures <= status.executions
    assert len({(test.origin, inputs[number]) for number, test in failures.items()}) == len(failures)
    covered = {name: set() for name in manifest.weights}
    for number, test in sorted((queue | failures).items()):
        assert not any(covered[name] & set(features) for name, features in test.delta.items())
        if number in queue:
            assert number < status.seeds or set(test.delta) & set(status.guide)
            for name, features in test.delta.items():
                covered[name] |= set(features)
    for name, weights in manifest.weights.items():
        reached = weights.numpy()[sorted(covered[name])].sum() / (weights.numpy().sum() or 1)
        assert status.coverage[name] == pytest.approx(reached, abs=1e-8)
    if manifest.config["keep"] != "all":
        ordinary = Counter((test.origin, test.outcome) for test in failures.values() if not test.is_novel)
        assert max(ordinary.values(), default=0) <= manifest.config["keep"]


def assert_reproducible(folder):
    """Each stored input is what its recipe gives, each failure fails again, and no record is left over."""
    folder = Path(folder)
    with read_campaign(folder) as campaign:
        manifest, history, counters = campaign.manifest(), campaign.history(), campaign.counters()
        tests = dict(campaign.tests("queue")) | dict(campaign.tests("failures"))
        inputs = [unpack(campaign.input(number)) for number in tests]
        assert {int.from_bytes(key) for key, _ in campaign._snapshot.items(b"i")} == set(tests)
        assert all(0 <= lead.origin < len(manifest.seeds) for lead in campaign.leads())
    assert max(tests) < counters.next_test
    assert all(one.faults <= other.faults and one.seconds <= other.seconds for one, other in pairwise(history))
    project, cpu = Project.stored(manifest, Path(manifest.root)), torch.device("cpu")
    mutator = parts.build_mutator(project, inputs[: len(manifest.seeds)], cpu, manifest.material)
    for stored, again in zip(inputs, rendered(mutator, recipes_of(list(tests.values()), cpu)), strict=True):
        # Another batch may round a value the other way, and a chosen pixel may then take the other extreme.
        assert stored == again if isinstance(stored, str) else np.mean(np.abs(stored * 1.0 - again) > 1) < 0.003
    replay = fuzzer.replay(folder)
    assert replay.failing == replay.tested == fuzzer.status(folder).stored
