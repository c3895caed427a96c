"""Text: a small LSTM over hashed words that tells good film reviews from bad."""

import csv
import zlib
from collections.abc import Callable

import torch
from torch import Tensor, nn
from training import DATA, trained

BUCKETS = 2**16


class Sentiment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BUCKETS, 48)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.rnn = nn.LSTM(48, 96, batch_first=True)
        self.head = nn.Linear(96, 2)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        states, _ = self.rnn(self.embedding(tokens))
        return self.head(states[torch.arange(len(tokens)), lengths - 1])


def preprocess(texts: list[str]) -> tuple[Tensor, Tensor]:
    rows = [[zlib.crc32(word.encode()) % BUCKETS for word in text.lower().split()] for text in texts]
    lengths = [len(row) for row in rows]
    longest = max(lengths)
    return torch.tensor([row + [0] * (longest - len(row)) for row in rows]), torch.tensor(lengths)


def load() -> nn.Module:
    model = Sentiment()

    def prepare_loss() -> Callable[[], Tensor]:
        data = list(csv.DictReader((DATA / "sentiment/train.csv").read_text("utf-8").split("\n")))

        def loss() -> Tensor:
            rows = [data[row] for row in torch.randint(len(data), (64,))]
            scores = model(*preprocess([row["text"] for row in rows]))
            return nn.functional.cross_entropy(scores, torch.tensor([int(row["label"]) for row in rows]))

        return loss

    return trained(model, 500, prepare_loss)
