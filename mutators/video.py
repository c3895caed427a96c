"""Video: the image transforms, the same for every frame, and sensor noise."""

from typing import Any

from mutators.batch import Items
from mutators.image import ImageMutator


class VideoMutator(ImageMutator):
    """For uint8 originals `[T, C, H, W]`."""

    medium = "video"

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        # Single changed values would flicker in one frame only. The noise is testRNN's: a variance of 0.001.
        transforms = ("translate", "scale", "shear", "rotate", "contrast", "brightness", "blur", "jpeg")
        return super().defaults(originals, paper) | {"operators": (*transforms, "gaussian_noise"), "gaussian_noise": 8}
