"""Tabular: a feed-forward network on the Wisconsin breast cancer data, which scikit-learn ships."""

import torch
from sklearn.datasets import load_breast_cancer
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from training import trained

X, Y = map(torch.tensor, load_breast_cancer(return_X_y=True))
X = X.float()


class Tumours(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2))
        self.register_buffer("centre", X.mean(0))
        self.register_buffer("spread", X.std(0))

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward((rows - self.centre) / self.spread)


def seeds() -> TensorDataset:
    return TensorDataset(X[::2], Y[::2])


def train() -> TensorDataset:
    return TensorDataset(X[1::2], Y[1::2])


def load() -> nn.Module:
    model = Tumours()
    return trained(model, 150, lambda: lambda: nn.functional.cross_entropy(model(X[1::2]), Y[1::2]))
