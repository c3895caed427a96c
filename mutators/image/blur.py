"""Blur filters for 8-bit images `[..., C, H, W]`. Edges are extended outwards."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


def _padded(images: Tensor, size: int) -> Tensor:
    before, after = size // 2, (size - 1) // 2
    flat = pad(images.flatten(0, -3), (before, after, before, after), mode="replicate")
    return flat.unflatten(0, images.shape[:-2])


def _separable(images: Tensor, taps: Sequence[int]) -> Tensor:
    blurred = _padded(images.float(), len(taps))
    for axis in (-1, -2):
        shifts = [blurred.narrow(axis, start, images.shape[axis]) for start in range(len(taps))]
        blurred = shifts[0] * taps[0]
        for shifted, tap in zip(shifts[1:], taps[1:], strict=True):
            blurred.add_(shifted, alpha=tap)
    return blurred.div_(sum(taps) ** 2).round_().byte()


def _median(images: Tensor, size: int) -> Tensor:
    height, width = images.shape[-2:]
    padded = _padded(images, size)
    window = [padded[..., y : y + height, x : x + width] for y in range(size) for x in range(size)]
    # Whole-image minima and maxima drop the largest value until the median is the largest left.
    # That is several times faster than sorting each pixel's window.
    for _ in range(size * size // 2 + 1):
        largest, *others = window
        window = []
        for other in others:
            window.append(torch.minimum(largest, other))
            largest = torch.maximum(largest, other)
    return largest


def _bilateral(images: Tensor, radius: int = 3, sigma: float = 50.0) -> Tensor:
    height, width = images.shape[-2:]
    centre = images.float()
    padded = _padded(centre, 2 * radius + 1)
    total, weights = torch.zeros_like(centre), torch.zeros_like(centre[..., :1, :, :])
    for y in range(2 * radius + 1):
        for x in range(2 * radius + 1):
            offset = math.hypot(y - radius, x - radius)
            if offset <= radius:
                neighbour = padded[..., y : y + height, x : x + width]
                contrast = (neighbour - centre).abs_().sum(-3, keepdim=True)
                # The floor keeps the weights clear of denormal numbers, which are very slow.
                weight = contrast.square_().add_(offset**2).div_(-2 * sigma**2).clamp_(min=-30).exp_()
                total.addcmul_(neighbour, weight)
                weights += weight
    return total.div_(weights).round_().byte()


class Blur(NamedTuple):
    name: str
    share: float
    """Its part of the transform budget: roughly its spread, relative to the widest filter's."""
    apply: Callable[[Tensor], Tensor]


BLURS = (
    Blur("gaussian 3", 0.5, partial(_separable, taps=(1, 2, 1))),
    Blur("median 3", 0.55, partial(_median, size=3)),
    Blur("box 3", 0.6, partial(_separable, taps=(1,) * 3)),
    Blur("bilateral", 0.65, _bilateral),
    Blur("gaussian 5", 0.75, partial(_separable, taps=(1, 4, 6, 4, 1))),
    Blur("box 4", 0.8, partial(_separable, taps=(1,) * 4)),
    Blur("gaussian 7", 0.9, partial(_separable, taps=(2, 7, 14, 18, 14, 7, 2))),
    Blur("box 5", 0.95, partial(_separable, taps=(1,) * 5)),
    Blur("median 5", 1.0, partial(_median, size=5)),
)


class BlurredOriginals:
    """Originals of one shape under each blur. With `remember`, each is filtered only once."""

    def __init__(self, originals: Tensor, remember: bool) -> None:
        self._originals = originals
        self._versions: Tensor | None = None
        if remember:
            self._versions = originals.new_empty((len(originals) * (len(BLURS) + 1), *originals.shape[1:]))
            self._versions[: len(originals)] = originals
            self._missing = torch.arange(len(self._versions), device=originals.device) >= len(originals)

    def get(self, origins: Tensor, blurs: Tensor) -> Tensor:
        """`blurs` holds 0 for none, or a position in BLURS plus one."""
        if self._versions is None:
            return self._filter(origins, blurs)
        count = len(self._originals)
        keys = torch.add(origins, blurs, alpha=count)
        missing = self._missing.index_select(0, keys)
        if missing.any():
            fresh = keys[missing].unique()
            self._versions[fresh] = self._filter(fresh % count, fresh // count)
            self._missing[fresh] = False
        return self._versions.index_select(0, keys)

    def _filter(self, origins: Tensor, blurs: Tensor) -> Tensor:
        images = self._originals.index_select(0, origins)
        for blur in blurs.unique().tolist():
            if blur:
                images[blurs == blur] = BLURS[blur - 1].apply(images[blurs == blur])
        return images
