"""Plays originals back at another speed and pitch."""

import math
from collections import OrderedDict

import torch
from torch import Tensor
from torch.nn.functional import pad

# At four times the rate, a straight line between samples is as good as a long filter.
_OVERSAMPLING = 4
_MOST_SAMPLES_KEPT = 2**26
_WINDOW_SECONDS = 0.032


class Player:
    """Keeps oversampled, and perhaps stretched, copies of the originals that were played lately."""

    def __init__(self, originals: list[Tensor], sample_rate: int) -> None:
        self._originals = originals
        self._window = max(2 ** round(math.log2(_WINDOW_SECONDS * sample_rate)), 16)
        self._tapes: OrderedDict[tuple[int, float], Tensor] = OrderedDict()
        self._samples_kept = 0

    def play(self, origins: Tensor, semitones: Tensor, speeds: Tensor, delays: Tensor, length: int) -> Tensor:
        """`[B, length]`, with `delays` samples of silence first and silence after each clip's end."""
        keys = list(zip(origins.tolist(), semitones.tolist(), strict=True))
        tapes = {key: self._tape(*key) for key in dict.fromkeys(keys)}
        spans, start = {}, 0
        for key, tape in tapes.items():
            spans[key], start = (start, len(tape) - 2), start + len(tape)
        starts, ends = torch.tensor([spans[key] for key in keys], dtype=torch.int32, device=origins.device).T
        # A tape that was stretched to change its pitch is read that much faster. Single precision would make
        # the positions in a long clip jitter.
        exact = torch.float32 if length < 2**15 else torch.float64
        steps = (speeds * 2 ** (semitones / 12) * _OVERSAMPLING).to(exact)[:, None]
        positions = torch.arange(length, dtype=exact, device=origins.device) * steps
        positions.add_(1 - delays[:, None] * steps).clamp_(min=0).clamp_(max=ends[:, None])
        before = positions.int().add_(starts[:, None]).view(-1)
        reel = torch.cat(list(tapes.values()))
        samples = reel.index_select(0, before).lerp_(
            reel[1:].index_select(0, before), positions.frac_().view(-1).float()
        )
        return samples.view(-1, length)

    def _tape(self, origin: int, semitones: float) -> Tensor:
        key = (origin, semitones)
        if key not in self._tapes:
            wave = self._originals[origin].float()
            if semitones:
                wave = stretch(wave, 2 ** (semitones / 12), self._window)
            size = fast_size(len(wave) + 64)
            spectrum = torch.fft.rfft(wave, size)
            spectrum[-1] /= 2  # The highest frequency is no longer its own mirror image.
            dense = torch.fft.irfft(spectrum, size * _OVERSAMPLING)[: len(wave) * _OVERSAMPLING] * _OVERSAMPLING
            # Zeros at both ends are what is heard before and after the clip.
            self._tapes[key] = pad(dense, (1, 2))
            self._samples_kept += len(self._tapes[key])
            while self._samples_kept > _MOST_SAMPLES_KEPT and len(self._tapes) > 1:
                self._samples_kept -= len(self._tapes.popitem(last=False)[1])
        self._tapes.move_to_end(key)
        return self._tapes[key]


def stretch(wave: Tensor, factor: float, window: int) -> Tensor:
    """`factor` times as long, at the same pitch and loudness: a phase vocoder with locked phases."""
    hop, shape = window // 4, torch.hann_window(window, device=wave.device)
    frames = torch.stft(pad(wave, (0, window)), window, hop, window=shape, pad_mode="constant", return_complex=True).T
    times = torch.arange(0, len(frames) - 1, 1 / factor, device=wave.device)
    earlier = times.long().clamp_(max=len(frames) - 2)
    magnitudes, angles = frames.abs(), frames.angle()
    magnitude = magnitudes[earlier].lerp(magnitudes[earlier + 1], (times - earlier)[:, None])
    advance = angles.diff(dim=0)[earlier]
    phase = angles[0] + advance.cumsum(0) - advance
    # Each bin keeps its phase relative to the strongest bin near it, which keeps a voice from sounding hollow.
    peaks = torch.nn.functional.max_pool1d(magnitude, 5, 1, 2, return_indices=True)[1]
    phase = (phase - angles[earlier]).gather(1, peaks) + angles[earlier]
    length = max(round(len(wave) * factor), 1)
    stretched = torch.istft(torch.polar(magnitude, phase).T, window, hop, window=shape, length=length)
    return stretched * (wave.square().mean() / stretched.square().mean().clamp(min=1e-12)).sqrt()


def fast_size(length: int) -> int:
    """A size of at least `length` for which Fourier transforms are quick, out of only a few."""
    unit = 1 << max(length.bit_length() - 3, 1)
    return next(size * unit for size in (4, 5, 6, 8) if size * unit >= length)
