import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import settings

from tests.support import ROOT, SHARED, TOY_MODEL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip(f"the public data sets are not in {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def mnist(shared) -> Path:
    """The published LSTM, with its 100 seeds and all 60,000 training images."""
    return ROOT / "examples/mnist.yaml"


@pytest.fixture(scope="session")
def digits():
    """1,797 real 8x8 digits, and a GRU trained on them."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x, y = np.rint(data.images * 255 / 16).astype(np.uint8), data.target
    namespace = {"__file__": "model.py"}
    exec(TOY_MODEL, namespace)
    torch.manual_seed(0)
    model = namespace["Reader"]()
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for rows in torch.randint(100, len(x), (250, 64)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(x[rows])[:, None] / 255), torch.tensor(y[rows])).backward()
        optimiser.step()
    with torch.no_grad():
        right = (model(torch.tensor(x[:100])[:, None] / 255).argmax(1).numpy() == y[:100]).nonzero()[0][:30]
    return {"x": x, "y": y, "model": model.eval(), "seeds": right}


@pytest.fixture
def toy(digits, tmp_path) -> Path:
    """A project folder as a user would have it. Returns its campaign.yaml."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "model.py").write_text(TOY_MODEL)
    torch.save(digits["model"].state_dict(), folder / "weights.pt")
    np.savez(folder / "seeds.npz", x=digits["x"][digits["seeds"]], y=digits["y"][digits["seeds"]])
    np.savez(folder / "train.npz", x=digits["x"][100:], y=digits["y"][100:])
    config = {"model": "model.py:load", "kind": "image", "seeds": "seeds.npz", "train": "train.npz"}
    (folder / "campaign.yaml").write_text(yaml.safe_dump(config))
    return folder / "campaign.yaml"


@pytest.fixture
def out(tmp_path) -> Path:
    return tmp_path / "campaign"
