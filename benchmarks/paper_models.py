"""Models like those in the gradient methods' papers: three LeNets, a small ResNet, and two more for a table."""

import torch
from digit_models import fit
from torch import Tensor, nn
from training import trained

# A quicker one leaves a third of the ReLUs dead, and no method can cover those.
_RATE = 0.001


def _lenet(first: int, second: int, *dense: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, first), (first, second)):
        layers += [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    widths = [second * 49, *dense]
    for inputs, outputs in zip(widths, dense, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return [*layers, nn.Linear(widths[-1], 10)]


def _named(name: str, layers: list[nn.Module]) -> nn.Module:
    """The class's name is that of the file which keeps its weights."""
    return type(name, (nn.Sequential,), {})(*layers)


def lenet1() -> nn.Module:
    return fit(_named("LeNet1", _lenet(4, 12)), 3000, rate=_RATE)


def lenet4() -> nn.Module:
    return fit(_named("LeNet4", _lenet(6, 16, 84)), 3000, rate=_RATE)


def lenet5() -> nn.Module:
    return fit(_named("LeNet5", _lenet(6, 16, 120, 84)), 3000, rate=_RATE)


class _Standardise(nn.Module):
    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", rows.mean(0))
        self.register_buffer("spread", rows.std(0))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) / self.spread


def _for_tumours(name: str, depth: int) -> nn.Module:
    from tumours import X, Y  # Here, because scikit-learn is slow to import.

    hidden = [part for inputs in [30] + [200] * (depth - 1) for part in (nn.Linear(inputs, 200), nn.ReLU())]
    model = _named(name, [_Standardise(X), *hidden, nn.Linear(200, 2)])
    return trained(model, 100, lambda: lambda: nn.functional.cross_entropy(model(X[1::2]), Y[1::2]), _RATE)


def tumours_wide() -> nn.Module:
    return _for_tumours("TumoursWide", 2)


def tumours_deep() -> nn.Module:
    return _for_tumours("TumoursDeep", 4)


class _ImageNet(nn.Module):
    """A pretrained model with ImageNet's normalisation, so that peers of any kind can share one input."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.network = AutoModelForImageClassification.from_pretrained(name)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.deviation).logits


def resnet18() -> nn.Module:
    return _ImageNet("microsoft/resnet-18")


def resnet50() -> nn.Module:
    return _ImageNet("microsoft/resnet-50")
