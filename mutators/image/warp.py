"""Translation, scaling, shear and rotation in one resampling."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def inverse_maps(shift: Tensor, scale: Tensor, shear: Tensor, degrees: Tensor) -> Tensor:
    """For shearing, scaling and turning about the centre, then shifting: each output pixel's source, `[B, 2, 3]`.

    Positive settings turn anticlockwise and move right and down. Positions are in pixels from the centre.
    """
    angle = torch.deg2rad(degrees)
    cos, sin = angle.cos() / scale, angle.sin() / scale
    xx, xy, yx, yy = cos - shear * sin, -sin - shear * cos, sin, cos
    return torch.stack([xx, xy, -shift * (xx + xy), yx, yy, -shift * (yx + yy)], 1).view(-1, 2, 3)


def warp(images: Tensor, inverse: Tensor) -> Tensor:
    """Resamples float images `[B, ..., H, W]`. Edges are extended outwards, so no background colour is assumed."""
    count, (height, width) = len(images), images.shape[-2:]
    pixels, to_unit = _coordinates(height, width, images.device)
    grid = ((inverse * to_unit).view(-1, 3) @ pixels).view(count, 2, height, width).permute(0, 2, 3, 1)
    planes = images.view(count, -1, height, width)
    return grid_sample(planes, grid, padding_mode="border", align_corners=False).view(images.shape)


@lru_cache(maxsize=8)
def _coordinates(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(size, device=device) - (size - 1) / 2 for size in (height, width))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    pixels = torch.stack([x, y, torch.ones_like(x)]).view(3, -1)
    return pixels, torch.tensor([[2 / width], [2 / height]], device=device)
