"""How far an image may be changed.

A recipe's transforms turn its original into a reference. Noise and pixel changes then alter that reference
in fewer than 2% of its values, or by at most 75 levels everywhere.
"""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mutators.batch import Items
from mutators.dials import AroundOne, AroundZero
from mutators.mutator import MutationOptions

SALT_SHARE = 0.004
MILDEST_JPEG = 95
_DEEPSTELLAR_SIDE, _SMALLEST_PHOTO = 28, 96


class ImageOptions(MutationOptions):
    """The defaults are DeepStellar's ranges, for pixels in 0..255."""

    combine: bool = True
    """Whether transforms may share a recipe. Otherwise a lineage gets one."""
    translate: AroundZero = (-3, 2)
    scale: AroundOne = (0.8, 1.0)
    shear: AroundZero = (-0.5, 0.4)
    rotate: AroundZero = (-30, 29)
    contrast: AroundOne = (0.6, 1.1)
    brightness: AroundZero = (-20, 19)
    blur: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The strongest filter, by its share."""
    jpeg: Annotated[int, Field(ge=1, le=MILDEST_JPEG)] | None = None
    """The lowest quality."""
    gaussian_noise: Annotated[float, Field(ge=0)] = math.sqrt(0.1)
    """The largest standard deviation."""
    speckle: Annotated[float, Field(ge=0)] = 1.0
    """The largest standard deviation, relative to the pixel's value."""
    changed_share: Annotated[float, Field(ge=0, le=1)] = 0.02
    largest_change: Annotated[int, Field(ge=0, le=255)] = 75

    def most_changed(self, size: int) -> int:
        return math.floor(self.changed_share * size) - 1


def are_photos(originals: Items) -> bool:
    return _usual_side(originals) >= _SMALLEST_PHOTO


def _usual_side(originals: Items) -> float:
    return float(np.median([min(np.shape(original)[-2:]) for original in originals]))


def default_budget(originals: Items, paper: str | None) -> dict[str, Any]:
    if paper is not None:
        return {"combine": False}
    side = _usual_side(originals)
    if not are_photos(originals):
        # The widest median erases thin strokes. DeepStellar's shifts and filters are made for 28 pixels,
        # and would wipe out much of anything smaller.
        part = min(side / _DEEPSTELLAR_SIDE, 1)
        return {"translate": (-3 * part, 2 * part), "blur": 0.95 * part}
    # What a camera, its holder and a file format do to a photo. DeepStellar's ranges are made for
    # digits: at this size its shift and Gaussian noise would be invisible, and its speckle glaring.
    shift = round(0.08 * side)
    return {
        "translate": (-shift, shift),
        "scale": (0.8, 1.2),
        "shear": (-0.2, 0.2),
        "rotate": (-15, 15),
        "contrast": (0.6, 1.25),
        "brightness": (-30, 30),
        "jpeg": 25,
        "gaussian_noise": 8.0,
        "speckle": 0.08,
    }
