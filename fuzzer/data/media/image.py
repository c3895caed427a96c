"""Images, held as uint8 `[C, H, W]`."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fuzzer.data import limits
from fuzzer.data.media.medium import Medium, commonest, same_shape
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config
    from fuzzer.data.source import Source
    from mutators import Items

_CHANNEL_COUNTS = (1, 3, 4)
# Floats that pass 1 but stay below this have been normalised; they are not levels out of 255.
_DIMMEST_LEVEL = 12


class ImageMedium(Medium):
    name = "image"
    suffixes: ClassVar[tuple[str, ...]] = (
        ".png",
        ".jpg",
        ".jpeg",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".pgm",
        ".ppm",
        ".avif",
    )
    leading_axes = ""

    def decode(self, source: Any, config: "Config") -> NDArray[np.uint8]:
        if isinstance(source, Image.Image):
            require_decodable(*source.size, config)
            return from_picture(source, config)
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            try:
                picture = Image.open(source)
            except Image.DecompressionBombError:  # Pillow's own limit is a little higher.
                limits.PIXELS.require(math.inf)
        with picture:
            require_decodable(*picture.size, config)
            return from_picture(ImageOps.exif_transpose(picture), config)

    def form_of(self, sample: NDArray[Any], config: "Config") -> Form:
        lead = self.leading_axes
        shape = sample.shape[1 + len(lead) :]
        if len(shape) == 2:
            axes = "hw"
        elif len(shape) == 3 and min(shape[0], shape[2]) in _CHANNEL_COUNTS:
            axes = "hwc" if shape[2] < shape[0] else "chw"
        else:
            first = ", ".join(["N", *lead.upper()])
            raise ValueError(
                f"its shape is {list(sample.shape[1:])} for each input. Reshape it to [{first}, H, W], "
                f"[{first}, H, W, C] or [{first}, C, H, W], with 1, 3 or 4 channels"
            )
        if sample.dtype.kind not in "biuf":
            raise ValueError(f"it holds {sample.dtype}, not pixel values. Check 'kind'")
        is_unit = sample.dtype.kind in "bf" and not np.nanmax(sample) > 1.001
        if sample.dtype.kind == "f" and not is_unit and np.nanmax(sample) < _DIMMEST_LEVEL:
            raise ValueError(_out_of_range(sample))
        is_deep = sample.dtype == np.uint16 and sample.max() > 255
        return Form(self.name, sample.dtype.str, lead + axes, 1 if is_unit else 65535 if is_deep else 255)

    def from_array(self, block: NDArray[Any], form: Form, config: "Config") -> "Items":
        if block.dtype != np.uint8:
            levels = np.rint(block.astype(np.float32) * np.float32(255 / form.full_scale))
            if not (levels.min() >= 0 and levels.max() <= 255):
                raise ValueError(_out_of_range(block))
            block = levels.astype(np.uint8)
        if "c" not in form.axes:
            block = block[..., None, :, :]
        elif form.axes.endswith("c"):
            block = np.moveaxis(block, -1, -3)
        if config.size in (None, block.shape[-2:]) and config.channels in (None, block.shape[-3]):
            return np.ascontiguousarray(block)
        config = config.model_copy(update={"channels": config.channels or min(block.shape[-3], 3)})
        require_decodable(block.shape[-1], block.shape[-2], config, math.prod(block.shape[1:-3]))
        frames = [from_picture(to_picture(frame), config) for frame in block.reshape(-1, *block.shape[-3:])]
        return np.stack(frames).reshape(*block.shape[:-3], *frames[0].shape)

    def readings(self, items: "Items", source: "Source", config: "Config") -> list[dict[str, Any]]:
        if source.form.axes:
            return [{}]
        # Files say little about what the model wants: grey pictures are often saved as colour.
        images: Sequence[Any] = items  # type: ignore[assignment]
        is_grey = all((image == image[..., :1, :, :]).all() for image in images)
        channels = [config.channels] if config.channels else [1, 3] if is_grey else [3, 1]
        shapes = [image.shape[-2:] for image in images]
        sizes = [config.size] if len(set(shapes)) == 1 else [None, commonest(shapes)]
        return [{"channels": count, "size": size} for size in sizes for count in channels]

    def to_arrays(self, items: Sequence[Any], form: Form) -> dict[str, NDArray[Any]]:
        x = same_shape(items)
        if "c" not in form.axes and x.shape[-3] == 1:
            x = x[..., 0, :, :]
        elif not form.axes.endswith("chw"):
            x = np.moveaxis(x, -3, -1)
        if form.axes and form.full_scale != 255:
            x = x.astype(form.dtype) / 255 if form.full_scale == 1 else x.astype(np.uint16) * 257
        # Black-and-white seeds have grey mutants, which a boolean array cannot hold.
        keeps_type = form.dtype and np.dtype(form.dtype).kind != "b"
        return {"x": x.astype(form.dtype) if keeps_type else x}

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        path = stem.with_suffix(".png")
        to_picture(item).save(path, compress_level=1)
        return {"path": path.name}

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> Any:
        with Image.open(folder / columns["path"]) as picture:
            # A repository's optimiser may have stored the same pixels in another mode.
            pixels = np.asarray(picture.convert(to_picture(original).mode))
        return np.ascontiguousarray(np.moveaxis(np.atleast_3d(pixels), -1, 0))


def _out_of_range(values: NDArray[Any]) -> str:
    return (
        f"its values run from {values.min():g} to {values.max():g}. Give pixels in 0..255 or 0..1, "
        "and normalise them in a 'preprocess' function. If these are time series, use 'kind: tabular'"
    )


def require_decodable(width: int, height: int, config: "Config", frames: int = 1) -> None:
    limits.PIXELS.require(width * height)
    limits.VALUES.require(frames * (config.channels or 3) * math.prod(config.size or (height, width)))


def to_picture(image: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(image[0] if len(image) == 1 else np.moveaxis(image, 0, -1))


def from_picture(picture: Image.Image, config: "Config") -> NDArray[np.uint8]:
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit values rather than scale them.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).clip(0, 255).astype(np.uint8))
    elif picture.mode == "F":
        raise ValueError("its pixels are floats of unknown range. Save it with 8 or 16 bits")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB").convert("L" if config.channels == 1 else "RGB")
    if config.size is not None and picture.size != config.size[::-1]:
        picture = ImageOps.fit(picture, config.size[::-1])
    return np.ascontiguousarray(np.moveaxis(np.atleast_3d(np.asarray(picture)), -1, 0))
