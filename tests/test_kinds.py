"""Each kind from `init` to exported files that fail again, on the examples' models and real data."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import torch
import yaml
from PIL import Image

import fuzzer
from fuzzer.oracles.transcripts import word_error_rate
from tests.support import ROOT, add_code, assert_consistent, cli, cli_json, contents, run

EXAMPLES = ROOT / "examples"


def load_exported(folder, line):
    """What a plain script would do, with nothing of tracefuzz."""
    if "path" not in line:
        text = line.get("text", line.get("smiles"))
        return [text] if text else torch.tensor([[line[f"x{place}"] for place in range(30)]])
    path = folder / line["path"]
    if path.suffix == ".wav":
        return torch.tensor(soundfile.read(path, dtype="float32")[0])[None]
    if path.suffix == ".png":
        return torch.tensor(np.asarray(Image.open(path))).permute(2, 0, 1)[None] / 255
    with av.open(path) as file:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    return torch.tensor(frames).permute(0, 3, 1, 2)[None] / 255


def assert_failures_repeat(name, out, folder):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    model = example["load"]().eval()
    fuzzer.export(out, folder)
    lines = [json.loads(line) for line in (folder / "index.jsonl").read_bytes().splitlines()]
    assert lines
    for line in lines:
        x = load_exported(folder, line)
        given = (
            (x, torch.tensor([x.shape[1]])) if name == "spoken_digits" else example.get("preprocess", lambda x: x)(x)
        )
        with torch.no_grad():
            output = (
                model(**given) if hasattr(given, "input_ids") else model(*given if type(given) is tuple else [given])
            )
        if "decode" in example:
            assert example["decode"](output) == [line["predicted"]] and word_error_rate(
                line["label"], line["predicted"]
            )
        elif name == "molecules":
            assert abs(output.item() - line["original_predicted"]) > 1
        else:
            assert getattr(output, "logits", output).argmax() == line["predicted"] != line["label"]


@pytest.mark.parametrize(
    ("name", "executions", "settings"),
    [
        ("spoken_digits", 3000, {}),
        ("sentiment", 5000, {}),
        ("molecules", 500, {}),
        ("actions", 2000, {"mutation.contrast": [0.2, 1.1]}),
        ("tumours", 100_000, {"mutation.radius": 0.3}),
    ],
)
def test_a_small_example(shared, out, tmp_path, monkeypatch, name, executions, settings):
    monkeypatch.syspath_prepend(EXAMPLES)
    run(EXAMPLES / f"{name}.yaml", out, executions, **settings)
    assert fuzzer.resume(out, executions=100).executions == executions + 100
    assert_consistent(out)
    assert_failures_repeat(name, out, tmp_path / "failures")
    run(EXAMPLES / f"{name}.yaml", tmp_path / "first", 400, **settings)
    run(EXAMPLES / f"{name}.yaml", tmp_path / "second", 400, **settings)
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "data", "rows", "executions", "layer"),
    [
        ("distilbert", "sentiment/test.csv", slice(40), 600, "distilbert.transformer.layer.5"),
        ("resnet", "photos/labels.csv", slice(24), 250, "resnet.encoder.stages.3"),
        ("wav2vec2", "speech/transcripts.csv", None, 12, "wav2vec2.encoder.layers.11"),
    ],
)
def test_a_pretrained_example(shared, out, tmp_path, name, data, rows, executions, layer):
    try:
        runpy.run_path(str(EXAMPLES / f"{name}.py"))["load"]()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    table = list(csv.DictReader((shared / data).read_text().split("\n")))
    table = table[rows] if rows else sorted(table, key=lambda row: len(row["text"]))[:5]
    with (tmp_path / "seeds.csv").open("w") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(
            row | ({"path": (shared / data).with_name(row["path"])} if "path" in row else {}) for row in table
        )
    # Without 'train', a profile runs as many mutants as there is time for; the seeds alone are quicker.
    settings = {"seeds": tmp_path / "seeds.csv", "train": tmp_path / "seeds.csv", "strategy": "random"}
    if name == "wav2vec2":
        settings["mutation"] = {"noise": [0, 10], "operators": ["noise"]}
    assert fuzzer.check(EXAMPLES / f"{name}.yaml", set=settings).layer == layer
    run(EXAMPLES / f"{name}.yaml", out, executions, **settings)
    assert_failures_repeat(name, out, tmp_path / "failures")


NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def write_pictures(toy, label_of, change=lambda row, picture: picture):
    seeds = np.load(toy.with_name("seeds.npz"))
    for row, (x, y) in enumerate(zip(seeds["x"], seeds["y"], strict=True)):
        path = toy.parent / "my d\u00efgits" / label_of(y) / f"{row:02}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        change(row, Image.fromarray(x)).save(path)


def test_init_check_and_run_on_a_folder(toy):
    toy.unlink()
    write_pictures(toy, str, lambda row, picture: picture.convert("RGB").resize((16, 16), 0) if row == 3 else picture)
    assert cli_json("init", "model.py", "my d\u00efgits", cwd=toy.parent) == {
        "config": "campaign.yaml",
        "kind": "image",
    }
    checked = cli("check", "campaign.yaml", cwd=toy.parent).stdout
    assert "30 labelled" in checked and "channels 1, size (8, 8)" in checked and "* rnn (GRU, 8 x 24)" in checked
    assert cli_json("run", toy, "--out", toy.parent / "c", "--workers", 0, "--executions", 1000)["faults"]
    assert "already exists" in cli("init", "model.py", "my d\u00efgits", cwd=toy.parent).stderr


def test_labels_as_names(toy):
    write_pictures(toy, lambda y: f"{y}_{NAMES[y]}")
    assert fuzzer.check(toy, set={"seeds": "my d\u00efgits"}).seeds == 30
    shutil.rmtree(toy.parent / "my d\u00efgits/3_three")
    with pytest.raises(fuzzer.UserError, match=r"9 names.*'classes: \["):
        fuzzer.check(toy, set={"seeds": "my d\u00efgits", "train": None})
    classes = [f"{y}_{name.upper()}" for y, name in enumerate(NAMES)]
    assert fuzzer.check(toy, set={"seeds": "my d\u00efgits", "classes": classes}).seeds_left_out == 0


@pytest.mark.parametrize("element", ["(torch.tensor(x)[None] / 255, y)", "{'image': Image.fromarray(x), 'label': y}"])
def test_a_dataset_gives_the_archive_s_campaign(toy, tmp_path, element):
    add_code(
        toy,
        f"""
import numpy as np
from PIL import Image
class Digits(torch.utils.data.Dataset):
    arrays = dict(np.load(Path(__file__).with_name("seeds.npz")))
    def __len__(self):
        return len(self.arrays["x"])
    def __getitem__(self, row):
        x, y = self.arrays["x"][row], self.arrays["y"][row]
        return {element}
""",
    )
    run(toy, tmp_path / "archive", 300)
    run(toy, tmp_path / "dataset", 300, seeds="model.py:Digits")
    assert contents(tmp_path / "archive") == contents(tmp_path / "dataset")


@pytest.mark.parametrize(
    ("seeds", "kind", "expected"),
    [
        ("fsdd", "audio", "fsdd"),
        ("speech", "audio", "speech/transcripts.csv"),
        ("photos", "image", "photos/labels.csv"),
        ("video", "video", "video/labels.csv"),
        ("mnist/seeds100.npz", "image", "mnist/seeds100.npz"),
        ("sentiment/test.csv", "text", "sentiment/test.csv"),
        ("lipophilicity", "smiles", "lipophilicity/Lipophilicity.csv"),
    ],
)
def test_init_tells_the_kind_and_finds_the_hooks(shared, tmp_path, monkeypatch, seeds, kind, expected):
    monkeypatch.chdir(tmp_path)
    Path("my #1: model.py").write_text("load = preprocess = decode = lambda: None")
    fuzzer.init("my #1: model.py:load", shared / seeds, out="configs/one.yaml")
    hooks = {
        key: f"../my #1: model.py:{name}"
        for key, name in (("model", "load"), ("preprocess", "preprocess"), ("postprocess", "decode"))
    }
    text = Path("configs/one.yaml").read_text()
    assert yaml.safe_load(text) == hooks | {"kind": kind, "seeds": str(shared / expected)}
    # Every commented example is a valid setting too.
    uncommented = "\n".join(line.removeprefix("# ") for line in text.splitlines()[1:])
    assert fuzzer.config.Config(**yaml.safe_load(uncommented)).layer
