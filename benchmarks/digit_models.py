"""Two more MNIST models: a GRU to fuzz, and a CNN that judges whether a failure still shows its digit."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, avg_pool2d, cross_entropy, grid_sample

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from training import DATA, trained


class DigitGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.GRU(28, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.rnn(images[:, 0])[1][0])


class DigitJudge(nn.Sequential):
    def __init__(self) -> None:
        def layer(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
            return [nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, stride), nn.BatchNorm2d(outputs), nn.ReLU()]

        features = [*layer(1, 24, 2), *layer(24, 32, 1), *layer(32, 48, 2), *layer(48, 48, 1)]
        super().__init__(*features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(48 * 49, 10))


def _jittered(images: Tensor) -> Tensor:
    """Ordinary augmentation: affine changes, softening, lighting, grain and stray dots. None is from tracefuzz."""
    spread = torch.tensor([[0.1, 0.2, 0.12], [0.2, 0.1, 0.12]])
    grid = affine_grid(torch.eye(2, 3) + spread * torch.randn(len(images), 2, 3), list(images.shape), False)
    moved = grid_sample(images, grid, align_corners=False)
    softness, dimming, light, grain, dots = torch.rand(5, len(moved), 1, 1, 1)
    lit = moved.lerp(avg_pool2d(moved, 5, 1, 2), softness**3) * (1.1 - dimming / 2) + (light - 0.5) / 5
    grainy = (lit + grain**3 / 8 * torch.randn_like(lit)).clamp(0, 1)
    return torch.where(torch.rand_like(grainy) < 0.03 * dots, 1 - grainy, grainy)


def fit(
    model: nn.Module, steps: int, augment: Callable[[Tensor], Tensor] = lambda images: images, rate: float = 0.006
) -> nn.Module:
    def prepare_loss() -> Callable[[], Tensor]:
        x, y = (torch.from_numpy(np.load(DATA / "mnist/train.npz")[name]) for name in "xy")

        def loss() -> Tensor:
            rows = torch.randint(len(x), (64,))
            return cross_entropy(model(augment(x[rows, None] / 255)), y[rows])

        return loss

    return trained(model, steps, prepare_loss, rate).eval()


def gru() -> nn.Module:
    return fit(DigitGru(), 3000)


def judge() -> nn.Module:
    torch.manual_seed(0)
    return fit(DigitJudge(), 6000, _jittered)
