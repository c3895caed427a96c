"""SMILES: a GRU over characters that predicts lipophilicity. Another spelling should not change its answer."""

import csv
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from training import DATA, trained

HELD_OUT = 200


class Lipophilicity(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(128, 32)
        self.rnn = nn.GRU(32, 64, batch_first=True)
        self.head = nn.Linear(64, 1)

    def forward(self, characters: Tensor, lengths: Tensor) -> Tensor:
        states, _ = self.rnn(self.embedding(characters))
        return 2 + (self.head(states)[..., 0] * (characters > 0)).sum(1) / 8


def preprocess(smiles: list[str]) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor(list(text.encode())) for text in smiles]
    return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


def _molecules() -> list[tuple[str, float]]:
    rows = csv.DictReader((DATA / "lipophilicity/Lipophilicity.csv").read_text().splitlines())
    return [(row["smiles"], float(row["exp"])) for row in rows]


def seeds() -> list[tuple[str, float]]:
    return _molecules()[:HELD_OUT]


def train() -> list[tuple[str, float]]:
    return _molecules()[HELD_OUT:]


def load() -> nn.Module:
    model = Lipophilicity()

    def prepare_loss() -> Callable[[], Tensor]:
        data = train()

        def loss() -> Tensor:
            smiles, values = zip(*(data[row] for row in torch.randint(len(data), (32,))), strict=True)
            return nn.functional.mse_loss(model(*preprocess(list(smiles))), torch.tensor(values))

        return loss

    return trained(model, 700, prepare_loss)
