"""File formats, one module for each sort of input."""

from fuzzer.data.media.image import ImageMedium
from fuzzer.data.media.medium import Medium

MEDIA: dict[str, Medium] = {medium.name: medium for medium in (ImageMedium(),)}

__all__ = ["MEDIA", "Medium"]
