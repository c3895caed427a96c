"""The README and the manual, followed as they are written, with a wheel that is unpacked outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
import typer
from PIL import Image

from fuzzer.cli.main import app
from fuzzer.config import read_config
from fuzzer.config_file import parse_yaml
from tests.support import ROOT, TOY_MODEL, namespace_prefix

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
MAIN = "import fuzzer.cli.main as m; assert 'site' in m.__file__.split('/'); m.main()"
# The only change to a command: a smaller budget, and no Ray.
QUICK = {
    "run": "--executions 3000 --workers 0",
    "resume": "--executions 500",
    "compare": "--executions 500 --repeats 1",
    "repair": "--steps 8 --executions 1000",
}
# What the manual's Python takes for granted.
PRELUDE = """
import numpy, torch
from model import load
model, seed_images = load(), numpy.load("suite.npz")["x"][:, None]
images = train_images = torch.tensor(seed_images) / 255
"""


def blocks(page, *languages):
    return re.findall(rf"```({'|'.join(languages)})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(block):
    return [
        words[1:] for line in block.splitlines() if (words := shlex.split(line, comments=True))[:1] == ["tracefuzz"]
    ]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")

    def call(cwd, script, *arguments):
        command = [*namespace_prefix(), sys.executable, "-c", script, *arguments]
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)

    return call


def follow(page, folder, python):
    followed = 0
    for language, block in blocks(page, "sh", "python"):
        if language == "python":
            done = python(folder, PRELUDE + block.replace('time="90s"', "executions=500, workers=0"))
            assert done.returncode == 0, done.stderr
        for words in commands(block) if language == "sh" else ():
            line = re.sub(r" --(time|executions|workers) \S+", "", shlex.join(words))
            done = python(folder, MAIN, *shlex.split(f"{line} {QUICK.get(words[0], '')}"))
            assert done.returncode == 0 or (words[0] == "replay" and "some faults remain" in done.stderr), done.stderr
        followed += 1
    assert followed


@pytest.fixture(scope="module")
def project(digits, tmp_path_factory, python):
    """A user's folder, after the README's commands."""
    folder, x, y = tmp_path_factory.mktemp("project"), digits["x"], digits["y"]
    (folder / "model.py").write_text(TOY_MODEL)
    torch.save(digits["model"].state_dict(), folder / "weights.pt")
    names = [f"my_seeds/{y[row]}/{row}.png" for row in range(100, 320)]
    for row, name in enumerate([*names, "suspects/a.png", "seven.png", "tilted.png"], 100):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[row]).save(folder / name)
    for name in ("suite", "test"):
        np.savez(folder / f"{name}.npz", x=x[:100], y=y[:100])
    shutil.copytree(ROOT / "examples", folder / "examples")
    follow(ROOT / "README.md", folder, python)
    return folder


@pytest.mark.parametrize("name", ["analysis", "architecture", "commands", "findings", "repair", "strategies"])
def test_a_page_can_be_followed(project, tmp_path, python, name):
    folder, page = shutil.copytree(project, tmp_path / "project"), ROOT / f"docs/{name}.md"
    # These pages make anew what the README has made.
    if name == "commands":
        shutil.rmtree(folder / "campaign")
    if name == "repair":
        (folder / "repaired.safetensors").unlink()
    with (folder / "campaign.yaml").open("a") as config:
        config.writelines(block for _, block in blocks(page, "yaml"))
    if name == "findings":
        fault = json.loads(python(folder, MAIN, "replay", "campaign", "--json").stdout)["faults"][0]["name"]
        (page := tmp_path / "page.md").write_text((ROOT / "docs/findings.md").read_text().replace("17:3", fault))
    follow(page, folder, python)
    if name == "architecture":
        status = json.loads(python(folder, MAIN, "status", "runs/own", "--json").stdout)
        assert status["guide"] == ["loudest.py:Loudest"] and status["queue"] > status["seeds"] > status["faults"] > 0


def test_the_demo(tmp_path, python):
    done = python(tmp_path, MAIN, "demo", "--workers", "0", "--executions", "30000", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["seeds"] > 85 and result["faults"] > 20
    assert np.asarray(Image.open(tmp_path / result["picture"])).std() > 50
    assert (tmp_path / "tracefuzz-demo/campaign.yaml").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_setting_and_link_exists(page):
    for words in (words for _, block in blocks(page, "sh") for words in commands(block)):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("tracefuzz", words)
    for _, block in blocks(page, "yaml"):
        if "scrape_configs" not in block:
            read_config({"model": "", "kind": "", "seeds": ""} | parse_yaml(block), {})
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
