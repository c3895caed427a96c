"""Photos: microsoft/resnet-50, unedited."""

import torch
from torch import Tensor, nn
from transformers import AutoModelForImageClassification

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def load() -> nn.Module:
    return AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def preprocess(photos: Tensor) -> Tensor:
    """The central 224 pixels of photos whose shorter side is 256."""
    top, left = ((side - 224) // 2 for side in photos.shape[2:])
    return (photos[..., top : top + 224, left : left + 224] - MEAN.to(photos)) / DEVIATION.to(photos)
