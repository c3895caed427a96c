"""The lossy steps of baseline JPEG, for a whole batch, each image at its own quality."""

import math
from functools import lru_cache
from io import BytesIO

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

# JFIF's colour transform, without the offsets.
_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Float images `[B, ..., C, H, W]` in 0..255, as they would come back from a file."""
    channels, height, width = images.shape[-3:]
    frames = images.reshape(-1, channels, height, width) - 128
    frames = pad(frames, (0, -width % 16, 0, -height % 16), mode="replicate")
    tables, dct, to_ycbcr = _constants(images.device)
    quality = quality.round().repeat_interleave(len(frames) // len(images))
    percent = torch.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = ((tables[:, None] * percent[:, None] + 50) // 100).clamp_(1, 255)
    if channels == 3:
        ycbcr = (to_ycbcr @ frames.flatten(2)).view(frames.shape)
        luma = _quantise(ycbcr[:, :1], steps[0], dct)
        chroma = _quantise(avg_pool2d(ycbcr[:, 1:], 2), steps[1], dct)
        ycbcr = torch.cat([luma, interpolate(chroma, scale_factor=2, mode="bilinear")], 1)
        frames = (to_ycbcr.inverse() @ ycbcr.flatten(2)).view(frames.shape)
    else:
        frames = _quantise(frames, steps[0], dct)
    return (frames[..., :height, :width] + 128).reshape(images.shape)


def _quantise(planes: Tensor, steps: Tensor, dct: Tensor) -> Tensor:
    count, channels, height, width = planes.shape
    blocks = planes.reshape(count, channels, height // 8, 8, width // 8, 8).transpose(3, 4)
    coefficients = blocks.reshape(count, -1, 64) @ dct.T
    restored = coefficients.div_(steps[:, None]).round_().mul_(steps[:, None]) @ dct
    return restored.view(blocks.shape).transpose(3, 4).reshape(planes.shape).clamp_(-128, 127)


@lru_cache
def _constants(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    # At quality 50 a file carries the standard's own quantisation tables.
    file = BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
    tables = list(Image.open(file).quantization.values())  # type: ignore[attr-defined]
    index = torch.arange(8.0, device=device)
    dct = torch.cos((2 * index + 1) * index[:, None] * math.pi / 16) / 2
    dct[0] /= math.sqrt(2)
    return (torch.tensor(tables, device=device).float(), torch.kron(dct, dct), torch.tensor(_TO_YCBCR, device=device))
