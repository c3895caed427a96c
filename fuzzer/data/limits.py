"""How large inputs may be. docs/configuration.md lists them."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TextIO


class TooLarge(ValueError):
    """Its message has the way out."""


class Limit(NamedTuple):
    most: int
    unit: str
    way_out: str

    def require(self, amount: float) -> None:
        if amount > self.most:
            raise TooLarge(f"it has over {self.most:,} {self.unit}, which is the limit. {self.way_out}")


PIXELS = Limit(160_000_000, "pixels in a picture", "Scale it down")
VALUES = Limit(2**27, "values in one input", "Cut it into pieces, or lower 'size', 'frames' or 'sample_rate'")
UNSCALED = Limit(2**29, "values in one input, before it is scaled", "Scale it down")
SAMPLES = Limit(2**28, "samples in a file", "Cut it into clips")
FRAMES = Limit(200_000, "frames", "Cut it into clips")
CHARACTERS = Limit(1_000_000, "characters in one text", "Cut it into pieces")
LINE = Limit(2**24, "characters on one line", "Give each input a line of its own")
SEEDS = Limit(1_000_000, "inputs", "Give a sample, and all of them as 'train'")
SEED_BYTES = Limit(2**32, "bytes of inputs", "Give a sample, and all of them as 'train'; or lower 'size'")
LABEL_BYTES = Limit(2**30, "bytes of labels or lengths", "Give one number for each input")
EXPANSION = Limit(500, "times its own size inside", "If that is right, save it with numpy.savez, uncompressed")
_ALWAYS_UNPACKED = 2**32


def require_array(values: int, will_be_scaled: bool) -> None:
    (UNSCALED if will_be_scaled else VALUES).require(values)


def lines_of(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, LINE.most + 1), ""):
        LINE.require(len(line))
        yield line


def require_room_for(member: zipfile.ZipInfo, archive_bytes: int) -> None:
    """To unpack it into the temporary folder. Python reads no more of a member than its declared size."""
    if member.file_size > _ALWAYS_UNPACKED:
        EXPANSION.require(member.file_size / archive_bytes)
    folder = tempfile.gettempdir()
    if member.file_size > shutil.disk_usage(folder).free:
        raise TooLarge(f"it unpacks to {member.file_size:,} bytes, and {folder} has less room. Set TMPDIR")
