"""A small and a large subject of each input kind. No example has these models, although most share their data.

The ResNet is pretrained. The others train themselves briefly, once, so that they fail about as often as real ones.
"""

import csv
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
import yaml
from paper_models import resnet18, resnet50
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from training import DATA, trained

Pairs = list[tuple[Any, Any]]


class Reader(nn.Module):
    """An LSTM over whatever `front` makes of the input, and a linear layer on its last state."""

    def __init__(self, front: nn.Module, features: int, width: int, outputs: int, layers: int = 1) -> None:
        super().__init__()
        self.front, self.head = front, nn.Linear(width, outputs)
        self.rnn = nn.LSTM(features, width, layers, batch_first=True)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        steps = self.front(inputs)
        if lengths is not None:
            lengths = getattr(self.front, "steps", lambda same: same)(lengths.cpu())
            steps = pack_padded_sequence(steps, lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.rnn(steps)[1][0][-1])


class Columns(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.strokes = nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.strokes(images).flatten(1, 2).mT


class Spectra(nn.Module):
    """Windows of 25 ms, every 10 ms."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.window, self.hop = rate // 40, rate // 100
        self.bands = nn.Linear(self.window // 2 + 1, 40)

    def forward(self, waves: Tensor) -> Tensor:
        shape = torch.hann_window(self.window, device=waves.device)
        spectra = torch.stft(waves, self.window, self.hop, window=shape, center=False, return_complex=True).mT
        return self.bands(torch.log(spectra.real**2 + spectra.imag**2 + 1e-5) / 4 + 1)

    def steps(self, lengths: Tensor) -> Tensor:
        return (lengths - self.window) // self.hop + 1


class Frames(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        stages = zip((3, *widths), widths, strict=False)
        layers = [part for ins, outs in stages for part in (nn.Conv2d(ins, outs, 3, 2, 1), nn.ReLU())]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())

    def forward(self, clips: Tensor) -> Tensor:
        return self.layers(clips.flatten(0, 1) - 0.5).unflatten(0, clips.shape[:2])


class Encoder(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(2**15, width), nn.Linear(width, 2)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True) for _ in "12")

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        states, is_padding = self.embedding(tokens), tokens == 0
        for block in self.blocks:
            states = block(states, src_key_padding_mask=is_padding)
        return self.head(states.masked_fill(is_padding[..., None], 0).sum(1) / lengths.to(states.device)[:, None])


def _dense(features: int, width: int, depth: int, outputs: int) -> nn.Module:
    hidden = [part for ins in [features] + [width] * (depth - 1) for part in (nn.Linear(ins, width), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def words(texts: list[str]) -> tuple[Tensor, Tensor]:
    return _padded([[1 + zlib.crc32(word.encode()) % (2**15 - 1) for word in text.split()] for text in texts])


def letters(texts: list[str]) -> tuple[Tensor, Tensor]:
    return _padded([list(text.encode()) for text in texts])


def _padded(rows: list[list[int]]) -> tuple[Tensor, Tensor]:
    lengths = list(map(len, rows))
    longest = max(lengths)
    return torch.tensor([row + [0] * (longest - len(row)) for row in rows]), torch.tensor(lengths)


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((DATA / name).read_text("utf-8").split("\n")))


def _digits() -> Pairs:
    test = dict(np.load(DATA / "mnist/test.npz"))
    return list(zip(test["x"][1000:, None] / np.float32(255), test["y"][1000:].tolist(), strict=True))


def _photos() -> Pairs:
    from PIL import Image, ImageOps

    pictures = ((Image.open(DATA / "photos" / row["path"]), int(row["label"])) for row in _rows("photos/labels.csv"))
    return [(np.array(ImageOps.fit(each.convert("RGB"), (224, 224))), label) for each, label in pictures]


def _voices(folder: str, suffix: str, speaker: Callable[[str], str], pieces: int) -> Pairs:
    """Labelled by who speaks. `pieces` versions of each clip start a little later each."""
    paths = sorted((DATA / folder).glob(f"*.{suffix}"))
    names = sorted({speaker(path.name) for path in paths})
    waves = [(soundfile.read(path, dtype="float32")[0], names.index(speaker(path.name))) for path in paths]
    return [(wave[1000 * piece :][:80_000], label) for wave, label in waves for piece in range(pieces)]


def _reviews(sentences: int) -> Pairs:
    rows = sorted(_rows("sentiment/train.csv"), key=lambda row: row["label"])
    groups = (rows[start : start + sentences] for start in range(0, len(rows), sentences))
    return [(" ".join(row["text"] for row in group), int(group[0]["label"])) for group in groups]


def _molecules(is_wanted: Callable[[int], bool]) -> Pairs:
    rows = _rows("lipophilicity/Lipophilicity.csv")[200:]
    return [(row["smiles"], float(row["exp"])) for row in rows if is_wanted(len(row["smiles"]))]


def _clips(frames: int, side: int) -> Pairs:
    import av

    pairs = []
    for label, row in enumerate(_rows("video/labels.csv")):
        with av.open(DATA / "video" / row["path"]) as file:
            film = np.stack(
                [frame.to_ndarray(width=side, height=side, format="rgb24") for frame in file.decode(video=0)]
            )
        film = film.transpose(0, 3, 1, 2) / np.float32(255)
        pairs += [(film[start : start + 2 * frames : 2], label) for start in range(0, 72, 3)]
    return pairs


def _table(name: str) -> Pairs:
    from sklearn import datasets

    x, y = getattr(datasets, name)(return_X_y=True)
    return list(zip(((x - x.mean(0)) / (x.std(0) + 1)).astype(np.float32), y.tolist(), strict=True))


class Subject(NamedTuple):
    about: str
    pairs: Callable[[], Pairs]
    build: Callable[[], nn.Module]
    steps: int
    settings: dict[str, Any] = {}  # noqa: RUF012


def _embedded(tokens: int, features: int, *rest: int) -> nn.Module:
    embedding = nn.Embedding(tokens, features)
    nn.init.normal_(embedding.weight, std=0.1)
    return Reader(embedding, features, *rest)


_WORDS, _LETTERS = ({"preprocess": f"{__file__}:{name}"} for name in ("words", "letters"))
SUBJECTS = {
    "image_small": Subject("28 x 28; CNN and LSTM", _digits, lambda: Reader(Columns(), 112, 128, 10), 800),
    "image_large": Subject("224 x 224; ResNet-18", _photos, resnet18, 0),
    "audio_small": Subject(
        "0.4 s; LSTM",
        partial(_voices, "fsdd", "wav", lambda name: name.split("_")[1], 1),
        lambda: Reader(Spectra(8000), 40, 128, 5),
        200,
        {"sample_rate": 8000},
    ),
    "audio_large": Subject(
        "5 s; 2-layer LSTM",
        partial(_voices, "speech", "flac", lambda name: name.split("-")[0], 6),
        lambda: Reader(Spectra(16000), 40, 192, 11, 2),
        30,
        {"sample_rate": 16000},
    ),
    "text_small": Subject("21 words; LSTM", partial(_reviews, 1), partial(_embedded, 2**15, 100, 128, 2), 300, _WORDS),
    "text_large": Subject("210 words; transformer", partial(_reviews, 10), Encoder, 40, _WORDS),
    "smiles_small": Subject(
        "30 letters; LSTM", partial(_molecules, (40).__gt__), partial(_embedded, 128, 64, 128, 1), 400, _LETTERS
    ),
    "smiles_large": Subject(
        "70 letters; 2-layer LSTM",
        partial(_molecules, (60).__lt__),
        partial(_embedded, 128, 64, 256, 1, 2),
        80,
        _LETTERS,
    ),
    "video_small": Subject(
        "8 x 32 x 32; CNN and LSTM", partial(_clips, 8, 32), lambda: Reader(Frames(16, 32, 64), 256, 64, 3), 40
    ),
    "video_large": Subject(
        "16 x 112 x 112; likewise", partial(_clips, 16, 112), lambda: Reader(Frames(32, 64, 128), 512, 128, 3), 15
    ),
    "tabular_small": Subject(
        "13 features; 2 x 128 units", partial(_table, "load_wine"), partial(_dense, 13, 128, 2, 3), 60
    ),
    "tabular_large": Subject(
        "64 features; 4 x 512 units", partial(_table, "load_digits"), partial(_dense, 64, 512, 4, 10), 200
    ),
}


@cache
def _split(name: str) -> tuple[Pairs, Pairs]:
    """Up to 100 seeds, and the rest to train on."""
    pairs = SUBJECTS[name].pairs()
    pairs = [pairs[row] for row in np.random.RandomState(0).permutation(len(pairs))]
    count = min(100, len(pairs) // 2)
    return pairs[:count], pairs[count:]


def _load(name: str, version: str = "") -> nn.Module:
    subject = SUBJECTS[name]
    torch.manual_seed(len(version))
    if not subject.steps:
        return resnet50() if version else subject.build()
    model = subject.build()

    def loss() -> Tensor:
        data = _split(name)[1]
        inputs, labels = zip(*(data[row] for row in torch.randint(len(data), (16,))), strict=True)
        if isinstance(inputs[0], str):
            scores = model(*(words if name.startswith("text") else letters)(list(inputs)))
        elif name.startswith("audio"):
            scores = model(pad_sequence(list(map(torch.tensor, inputs)), True), torch.tensor(list(map(len, inputs))))
        else:
            scores = model(torch.tensor(np.stack(inputs)))
        wanted = torch.tensor(labels)
        return mse_loss(scores[:, 0], wanted) if wanted.is_floating_point() else cross_entropy(scores, wanted)

    return trained(model, subject.steps, lambda: loss, 0.003, name + version)


# So that a configuration can name them, as `subjects.py:parts.image_small.model`.
parts = SimpleNamespace(
    **{name: SimpleNamespace(model=partial(_load, name), peer=partial(_load, name, "_peer")) for name in SUBJECTS}
)


def write_project(name: str, folder: Path) -> Path:
    """The subject as a user would have it, with its data in files. Returns its campaign.yaml."""
    kind, settings = name.partition("_")[0], SUBJECTS[name].settings
    for key, pairs in zip(("seeds", "train"), _split(name), strict=True):
        inputs, labels = zip(*pairs, strict=True)
        extras = {"lengths": np.array(list(map(len, inputs)))} if kind == "audio" else {}
        x = pad_sequence(list(map(torch.tensor, inputs)), True).numpy() if extras else np.array(inputs)
        np.savez(folder / f"{key}.npz", x=x, y=np.array(labels), **extras)
    config = {"model": f"{__file__}:parts.{name}.model", "kind": kind, "seeds": "seeds.npz", "train": "train.npz"}
    (folder / "campaign.yaml").write_text(yaml.safe_dump(config | settings))
    return folder / "campaign.yaml"
