"""Sound, held as 16-bit mono samples at one rate."""

import logging
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from fuzzer.data import limits
from fuzzer.data.media.medium import Medium, commonest
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config
    from fuzzer.data.source import Source
    from mutators import Items

_log = logging.getLogger("tracefuzz")
_FULL_SCALE = 32768
_MOST_CHANNELS = 8


class AudioMedium(Medium):
    name = "audio"
    suffixes = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")

    def decode(self, source: Any, config: "Config") -> NDArray[np.int16]:
        with soundfile.SoundFile(source) as file:
            rate = file.samplerate
            limits.SAMPLES.require(file.frames * file.channels)
            limits.VALUES.require(file.frames * (config.sample_rate or rate) / rate)
            samples = file.read(dtype="float32", always_2d=True)
        return _conformed(samples.mean(1), rate, config.sample_rate)

    def form_of(self, sample: NDArray[Any], config: "Config") -> Form:
        if config.sample_rate is None:
            raise ValueError("an array does not say its sample rate. Add it, as 'sample_rate: 16000'")
        if sample.ndim != 2 and (sample.ndim != 3 or min(sample.shape[1:]) > _MOST_CHANNELS):
            raise ValueError(f"its shape is {list(sample.shape[1:])} for each input. Give waveforms as [N, T]")
        if sample.dtype != np.int16 and (sample.dtype.kind != "f" or np.abs(sample).max() > 2):
            raise ValueError(f"it holds {sample.dtype} up to {np.abs(sample).max()}. Give int16, or floats in -1..1")
        axes = "t" if sample.ndim == 2 else "ct" if sample.shape[1] < sample.shape[2] else "tc"
        return Form(
            self.name, sample.dtype.str, axes, _FULL_SCALE if sample.dtype == np.int16 else 1, config.sample_rate
        )

    def from_array(self, block: NDArray[Any], form: Form, config: "Config") -> "Items":
        waves = block.astype(np.float32) / form.full_scale
        waves = waves.mean(1 + form.axes.index("c")) if "c" in form.axes else waves
        return [_conformed(wave, form.sample_rate, config.sample_rate) for wave in waves]

    def readings(self, items: "Items", source: "Source", config: "Config") -> list[dict[str, Any]]:
        rates = [soundfile.info(file).samplerate for file in islice(source.files(), 10_000)]
        if config.sample_rate is None and len(set(rates)) > 1:
            _log.warning(
                f"The files have the sample rates {sorted(set(rates))}, and are resampled to {commonest(rates)}. "
                "If the model was trained at another, set 'sample_rate'."
            )
        return [{"sample_rate": config.sample_rate or source.form.sample_rate or commonest(rates or [None])}]

    def to_arrays(self, items: Sequence[Any], form: Form) -> dict[str, NDArray[Any]]:
        lengths = np.array([len(wave) for wave in items])
        x = np.stack([np.pad(wave, (0, lengths.max() - len(wave))) for wave in items])
        if form.dtype and np.dtype(form.dtype).kind == "f":
            # Half precision cannot hold 16-bit samples.
            x = x.astype(np.promote_types(form.dtype, np.float32)) / _FULL_SCALE
        x = np.expand_dims(x, 1 + form.axes.index("c")) if "c" in form.axes else x
        return {"x": x, "lengths": lengths, "sample_rate": np.array(form.sample_rate)}

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        path = stem.with_suffix(".wav")
        soundfile.write(path, item, form.sample_rate, "PCM_16")
        return {"path": path.name}

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> Any:
        return soundfile.read(folder / columns["path"], dtype="int16")[0]


def _conformed(wave: NDArray[Any], rate: int | None, wanted: int | None) -> NDArray[np.int16]:
    if wanted not in (None, rate):
        limits.VALUES.require(len(wave) * (wanted or 0) / (rate or 1))
        wave = soxr.resample(wave, rate, wanted)
    if not len(wave) or not np.isfinite(wave).all():
        raise ValueError("it is empty, or has samples that are not numbers")
    if np.abs(wave).max() > 2:
        raise ValueError(f"its samples reach {np.abs(wave).max():g}. Floats must be in -1..1")
    # A float file may pass full scale a little. Turning it down keeps it undistorted.
    wave = wave / max(float(np.abs(wave).max()), 1.0)
    return np.rint(wave * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
