"""Video: a small CNN and GRU that learns three UCF-101 clips by heart, which leaves it easy to fool."""

import csv
from collections.abc import Callable

import av
import numpy as np
import torch
from torch import Tensor, nn
from training import DATA, trained


class Actions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, 8, 5, 3), nn.ReLU(), nn.Conv2d(8, 16, 5, 3), nn.ReLU(), nn.Flatten()]
        self.frame = nn.Sequential(*layers)
        self.rnn = nn.GRU(16 * 4 * 6, 32, batch_first=True)
        self.head = nn.Linear(32, 3)

    def forward(self, clips: Tensor) -> Tensor:
        features = self.frame(clips.flatten(0, 1) - 0.5).unflatten(0, clips.shape[:2])
        return self.head(self.rnn(features)[0][:, -1])


def _frames(name: str) -> Tensor:
    with av.open(DATA / "video" / name) as file:
        frames = [frame.to_ndarray(width=64, height=48, format="rgb24") for frame in file.decode(video=0)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255


def load() -> nn.Module:
    model = Actions()

    def prepare_loss() -> Callable[[], Tensor]:
        rows = sorted(csv.DictReader((DATA / "video/labels.csv").read_text().splitlines()), key=lambda r: r["label"])
        clips = [_frames(row["path"]) for row in rows]

        def loss() -> Tensor:
            batch = torch.stack([clip[torch.randint(len(clip), (8,)).sort().values] for clip in clips])
            return nn.functional.cross_entropy(model(batch), torch.arange(3))

        return loss

    return trained(model, 20, prepare_loss)
