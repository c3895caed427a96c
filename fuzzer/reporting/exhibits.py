"""An original beside its mutant, in the way that suits the medium."""

import base64
import io
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import soundfile
from matplotlib import colormaps
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from rapidfuzz.distance import Levenshtein

from fuzzer.data.media.image import to_picture
from fuzzer.store.records import Form

_LARGEST_SIDE, _FRAMES, _MOST_ROWS = 224, 4, 12
_FAINTEST_SCALE = 24
_LANE, _MOST_LANES = (500, 70), 4
_CONTEXT, _SPECTROGRAM, _DECIBELS = 160, (256, 80), 70


@dataclass
class Exhibit:
    pictures: list[tuple[str, str]] = field(default_factory=list)
    """Captions and data URLs."""
    sounds: list[str] = field(default_factory=list)
    """One for each picture, if any."""
    diff: list[tuple[str, str]] = field(default_factory=list)
    rows: list[tuple[str, str, str]] = field(default_factory=list)


def exhibit(original: Any, mutant: Any, form: Form) -> Exhibit:
    if form.medium == "text":
        return Exhibit(diff=text_diff(original, mutant))
    if form.medium == "smiles":
        return Exhibit(_molecules(original, mutant), rows=[("SMILES", original, mutant)])
    if form.medium == "tabular":
        if original.ndim == 2:
            return Exhibit([("original in blue, mutant in red", _picture_url(_series(original, mutant)))])
        changed = np.flatnonzero(np.nan_to_num(original) != np.nan_to_num(mutant))[:_MOST_ROWS]
        return Exhibit(rows=[(form.features[at], f"{original[at]:.6g}", f"{mutant[at]:.6g}") for at in changed])
    if form.medium == "audio":
        rate, clips = form.sample_rate or 16000, {"original": original, "mutant": mutant}
        pictures = [(name, _picture_url(_spectrogram(clip, rate), is_exact=False)) for name, clip in clips.items()]
        return Exhibit(pictures, [_sound_url(clip, rate) for clip in clips.values()])
    images = {"original": original, "mutant": mutant, "difference": _difference(original, mutant)}
    return Exhibit([(name, _picture_url(_still(image))) for name, image in images.items()])


def text_diff(before: str, after: str) -> list[tuple[str, str]]:
    """Runs of words, each `same`, `del` or `ins`. Long unchanged runs are cut in the middle."""
    one, other = (re.findall(r"\s+|\S+", text) for text in (before, after))
    runs = []
    for tag, start, stop, other_start, other_stop in Levenshtein.opcodes(one, other).as_list():
        old, new = "".join(one[start:stop]), "".join(other[other_start:other_stop])
        if tag == "equal":
            runs.append(("same", f"{old[:_CONTEXT]} \u2026 {old[-_CONTEXT:]}" if len(old) > 3 * _CONTEXT else old))
        else:
            runs += [(kind, text) for kind, text in (("del", old), ("ins", new)) if text]
    return runs


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _difference(original: Any, mutant: Any) -> Any:
    """Red where the mutant is brighter and blue where it is darker. A faint change is made stronger."""
    change = (mutant.astype(np.float32) - original).mean(-3)
    colours = colormaps["bwr"](0.5 + change / (2 * max(np.abs(change).max(), _FAINTEST_SCALE)), bytes=True)
    return np.moveaxis(colours[..., :3], -1, -3)


def _still(image: Any) -> Image.Image:
    """A video becomes a strip of some of its frames."""
    frames = image[np.unique(np.linspace(0, len(image) - 1, _FRAMES).astype(int))] if image.ndim == 4 else image[None]
    picture = to_picture(np.concatenate(list(frames[:, :3]), -1))
    picture.thumbnail((_LARGEST_SIDE * min(len(frames), 2), _LARGEST_SIDE))
    return picture


def _picture_url(picture: Image.Image, is_exact: bool = True) -> str:
    kind, buffer = "png" if is_exact and picture.width * picture.height <= 128**2 else "jpeg", io.BytesIO()
    picture.save(buffer, kind, quality=88)
    return data_url(f"image/{kind}", buffer.getvalue())


def _series(original: Any, mutant: Any) -> Image.Image:
    """A lane for each of the features that changed most often."""
    (width, height), both = _LANE, np.nan_to_num(np.stack([original, mutant]))
    features = sorted(np.argsort(-(both[0] != both[1]).sum(0), kind="stable")[:_MOST_LANES])
    picture = Image.new("RGB", (width, height * len(features)), "white")
    pen, times = ImageDraw.Draw(picture), np.linspace(30, width - 4, len(original))
    for lane, feature in enumerate(features):
        values = both[..., feature]
        heights = height * (lane + 0.92 - 0.84 * (values - values.min()) / (np.ptp(values) or 1))
        pen.text((2, height * lane + 2), f"x{feature}", "black")
        for line, colour in ((heights[1], "#c8372d"), (heights[0], "#2563a8")):
            pen.line(np.stack([times, line], 1).ravel().tolist(), colour, 2)
    return picture


def _spectrogram(clip: Any, rate: int) -> Image.Image:
    window = max(rate // 32, 16)
    windows = sliding_window_view(np.pad(clip / 32768, window // 2 + 1), window)
    frames = windows[np.linspace(0, len(windows) - 1, _SPECTROGRAM[0]).astype(int)] * np.hanning(window)
    levels = 20 * np.log10(np.abs(np.fft.rfft(frames)).T[::-1] + 1e-9)
    colours = colormaps["magma"](1 + (levels - levels.max()) / _DECIBELS, bytes=True)
    return Image.fromarray(colours[..., :3]).resize(_SPECTROGRAM)


def _sound_url(clip: Any, rate: int) -> str:
    buffer = io.BytesIO()
    soundfile.write(buffer, clip, rate, "PCM_16", format="FLAC")
    return data_url("audio/flac", buffer.getvalue())


def _molecules(*spellings: str) -> list[tuple[str, str]]:
    """Atoms are numbered as each string has them, which is all that differs. Without RDKit there are no drawings."""
    pictures = []
    with suppress(ImportError):
        from rdkit import Chem
        from rdkit.Chem.Draw import rdMolDraw2D

        for name, spelling in zip(("original", "mutant"), spellings, strict=True):
            if molecule := Chem.MolFromSmiles(spelling):
                canvas = rdMolDraw2D.MolDraw2DSVG(260, 180)
                canvas.drawOptions().addAtomIndices = True
                canvas.DrawMolecule(molecule)
                canvas.FinishDrawing()
                pictures.append((name, data_url("image/svg+xml", canvas.GetDrawingText().encode())))
    return pictures
