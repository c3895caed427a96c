"""File formats, one module for each sort of input."""

from fuzzer.data.media.audio import AudioMedium
from fuzzer.data.media.image import ImageMedium
from fuzzer.data.media.medium import Medium
from fuzzer.data.media.tabular import TabularMedium
from fuzzer.data.media.text import SmilesMedium, TextMedium
from fuzzer.data.media.video import VideoMedium

MEDIA: dict[str, Medium] = {
    medium.name: medium
    for medium in (ImageMedium(), AudioMedium(), VideoMedium(), TextMedium(), SmilesMedium(), TabularMedium())
}

__all__ = ["MEDIA", "Medium"]
