"""DeepXplore's constraints on a step through an image. Directions are flattened, `[B, width]`."""

import numpy as np
import torch
from torch import Tensor

from mutators import Items

# Over a photo's many values, the mean of a normalised gradient is tiny.
_PHOTO_GAIN = 1e4


class Patches:
    """Rectangles of one size, the same in every channel and frame."""

    def __init__(self, originals: Items, shape: tuple[int, int], device: torch.device) -> None:
        self._planes = torch.tensor([np.shape(original)[-2:] for original in originals], device=device)
        self._shape = torch.tensor(shape, device=device)
        self._places = torch.arange(max(map(np.size, originals)), device=device, dtype=torch.int32)

    def masks(self, origins: Tensor, draws: Tensor) -> Tensor:
        """For each original, the rectangle that a whole number names."""
        planes = self._planes[origins]
        room = (planes - self._shape).clamp_(min=0) + 1
        top, left = (draws // room[:, 1] % room[:, 0])[:, None], (draws % room[:, 1])[:, None]
        down, across = self._places // planes[:, 1:] % planes[:, :1] - top, self._places % planes[:, 1:] - left
        return (down >= 0) & (down < self._shape[0]) & (across >= 0) & (across < self._shape[1])


def lighting(directions: Tensor, sizes: Tensor, is_photo: bool) -> Tensor:
    """Every value moves alike, by at most one whole step."""
    means = directions.sum(1, keepdim=True) / sizes[:, None]
    return (means * (_PHOTO_GAIN if is_photo else 1)).clamp_(-1, 1).expand_as(directions)


def blackout(directions: Tensor, masks: Tensor) -> Tensor:
    """The patch darkens if that is where the gradient points on the whole."""
    return -(masks & ((directions * masks).sum(1, keepdim=True) < 0)).float()
