"""Models, data and parts that are unlike any example's."""

import shutil

import numpy as np
import pytest
import torch

import fuzzer
from fuzzer.config import Config
from fuzzer.model.lookups import categories
from fuzzer.model.target import Target
from fuzzer.project import Project
from tests.support import ROOT, assert_reproducible, run

MODELS = """
import torch
from torch import nn

class Prices(nn.Module):
    def __init__(self):
        super().__init__()
        self.district, self.hidden, self.head = nn.Embedding(40, 4), nn.Linear(6, 16), nn.Linear(16, 1)

    def forward(self, rows):
        return self.head(self.hidden(torch.cat([self.district(rows[:, 0].long()), rows[:, 1:] / 100], 1)).tanh())

class Steps(Prices):
    def forward(self, rows):
        return self.head(self.hidden(torch.cat([self.district((rows[:, 0] > 20).long()), rows[:, 1:]], 1) // 50))

class Motions(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(3, 16, batch_first=True), nn.Linear(16, 4, bias=False)

    def forward(self, series):
        return self.head(self.rnn(series)[0][:, -1])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_category_stays_put_and_a_repair_shows_its_error(folder):
    random = np.random.default_rng(0)
    rows = zip(np.repeat([3, 17, 39], 20), random.integers(300, size=60), random.normal(size=60), strict=True)
    (folder / "t.csv").write_text("district,area,age\n" + "\n".join(",".join(map(str, row)) for row in rows))
    config = {"model": "model.py:Prices", "kind": "tabular", "seeds": "t.csv", "tolerance": 0.005}
    district, area, _ = fuzzer.check(config).remarks
    assert "category" in district and area.startswith("area moves")
    assert "moves" in fuzzer.check(config, set={"mutation.rules.district": "integer"}).remarks[0]
    assert "moves" in fuzzer.check(config | {"model": "model.py:Steps", "mutation": {"rules": None}}).remarks[0]
    assert run(config, folder / "c").faults
    failures = np.load(fuzzer.export(folder / "c", folder / "f.npz").path)
    assert (failures["x"][:, 0] == np.loadtxt("t.csv", delimiter=",", skiprows=1)[failures["seed"], 0]).all()
    repair = fuzzer.repair(folder / "c", folder / "r.safetensors", steps=8, executions=500)
    assert repair.before.error == pytest.approx(0, abs=1e-6) and repair.after.error > 1e-4


@pytest.mark.parametrize(
    ("positions", "steps", "odd_value", "expected"),
    [
        (lambda x: [x[:, 0], x[:, 1]], (), 99, [0, 1]),
        (lambda x: [x[:, 0].nan_to_num(0)], (), np.nan, [0]),
        (lambda x: [x[:, 0].clamp(max=29), x[:, 2] % 7], (), 0, [0, 2]),
        (lambda x: [x[:, :2] + torch.tensor([0, 10])], (), 0, [0, 1]),
        (lambda x: [x[:, 0] // 8, x[:, 1] > 20], (), 0, []),
        (lambda x: [x.transpose(0, 1)[..., 1].T, x[:, -1, 2]], (30,), 0, [1, 2]),
        (lambda x: [x[:, 0, :2], x[..., 2] // 8], (30,), 0, [0, 1]),
    ],
    ids=["a bad row", "missing", "folded", "offsets", "bins", "series", "static"],
)
def test_categories_are_told_by_their_lookups(folder, positions, steps, odd_value, expected):
    class Model(torch.nn.Embedding):
        def forward(self, rows):
            return torch.cat([super(Model, self).forward(each.long()).flatten(1) for each in positions(rows)], 1)

    rows = np.random.default_rng(0).integers(40, size=(60, *steps, 3)).astype(np.float32)
    rows[7, ..., 0] = odd_value
    target = Target(Project(Config(model="", kind="tabular", seeds=""), folder), torch.device("cpu"), [Model(50, 2)])
    assert categories(target, rows, [0, 1, 2]) == expected


@pytest.mark.parametrize("strategy", ["auto", "bim"])
def test_time_series(folder, strategy):
    series = np.random.default_rng(0).normal(size=(40, 12, 3)).astype(np.float32) * [1, 5, 1]
    np.save("series.npy", series)
    assert fuzzer.init("model.py:Motions", "series.npy").kind == "tabular"
    assert run("campaign.yaml", folder / "c", strategy=strategy, shrink=0.1, mutation={"rules": {"x2": "fixed"}}).faults
    assert_reproducible(folder / "c")
    failures = np.load(fuzzer.export(folder / "c", folder / "f.npz").path)
    largest = np.abs(failures["x"] - series[failures["seed"]]).max((0, 1))
    assert largest == pytest.approx(0.1 * series.std((0, 1)) * [1, 1, 0], rel=0.05, abs=1e-6)
    assert fuzzer.replay(fuzzer.export(folder / "c", folder / "f").path).failing == len(failures["x"])
    assert fuzzer.coverage("campaign.yaml", folder / "f").inputs == len(failures["x"])
    assert fuzzer.report(folder / "c").shown


@pytest.mark.parametrize("start", [("Ticket ID;", "17;"), ("", "")])
def test_init_finds_the_text_in_a_spreadsheet(folder, start):
    (folder / "t.csv").write_text(f"{start[0]}Message;Category\n" + f"{start[1]}my screen stays black;hardware\n" * 2)
    assert fuzzer.init("model.py:Prices", "t.csv").kind == "text"
    assert "columns: {input: Message, label: category}" in (folder / "campaign.yaml").read_text()


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("rounding.py", "self.width =", "self.wide =", "'width' must"),
        ("rounding.py", "return Batch(", "return (", "'render' must give a Batch"),
        ("rounding.py", "unit, rows))", "unit, rows).view(-1, 10, 3))", r"'render' must give float32 \[30\]"),
        ("rounding.py", ".sum(1) / DIGITS", "", "'distance' must"),
        ("rounding.py", '{"digits": kept}', '{"digits": np.ones(2)}', "'describe' must"),
        ("campaign.yaml", "tolerance: 0.3", "", r"doubt\.py, line"),
    ],
)
def test_check_names_the_slip_in_a_user_s_own_part(tmp_path, file, right, wrong, message):
    parts = shutil.copytree(ROOT / "examples/own_parts", tmp_path / "parts")
    (parts / file).write_text((parts / file).read_text().replace(right, wrong))
    tumours = {key: f"{ROOT}/examples/tumours.py:{key}" for key in ("seeds", "train")}
    with pytest.raises(fuzzer.UserError, match=message):
        fuzzer.check(parts / "campaign.yaml", set=tumours | {"model": f"{ROOT}/examples/tumours.py:load"})
