"""How alike two images look: a perceptual hash for grey ones, and FSIM (Zhang et al., 2011) for colour."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn, fft2, fftfreq, ifft2
from scipy.ndimage import convolve

from fuzzer.data.media.image import to_picture

Plane = NDArray[np.float64]

_SCALES, _ORIENTATIONS, _SHORTEST_WAVE, _BANDWIDTH = 4, 4, 6, 0.55
_SCHARR = np.array([[3, 0, -3], [10, 0, -10], [3, 0, -3]]) / 16


def hash_similarity(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> float:
    """1 less the share of the 64 bits that differ. Images are `[C, H, W]`."""

    def bits(image: NDArray[np.uint8]) -> NDArray[np.bool_]:
        small = np.asarray(to_picture(image).convert("F").resize((32, 32), Image.Resampling.LANCZOS))
        lowest = dctn(small.astype(float))[:8, :8]
        return lowest > np.median(lowest)

    return float((bits(one) == bits(other)).mean())


def fsim(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> float:
    """Images are reduced to about 256 pixels a side first, as its authors do."""
    factor = max(round(min(one.shape[-2:]) / 256), 1)
    planes = [np.asarray(to_picture(image).convert("F").reduce(factor), float) for image in (one, other)]
    congruencies = [_phase_congruency(plane) for plane in planes]
    edges = [np.hypot(*(convolve(plane, way, mode="constant") for way in (_SCHARR, _SCHARR.T))) for plane in planes]
    alike = _alike(congruencies, 0.85) * _alike(edges, 160)
    return float(np.average(alike, weights=np.maximum(*congruencies) + 1e-12))


def _alike(planes: list[Plane], steadying: float) -> Plane:
    one, other = planes
    return (2 * one * other + steadying) / (one**2 + other**2 + steadying)


def _phase_congruency(plane: Plane) -> Plane:
    """How far the scales agree in phase, less what noise would give."""
    filters = _log_gabor(plane.shape)
    responses = ifft2(fft2(plane.astype(np.float32)) * filters)
    amplitudes, total = np.abs(responses), responses.sum(1, keepdims=True)
    along_mean = responses * np.conj(total) / (np.abs(total) + 1e-4)
    energy = (along_mean.real - np.abs(along_mean.imag)).sum(1)
    # The finest scale is mostly noise, whose amplitude has a Rayleigh distribution.
    power = np.median(amplitudes[:, 0] ** 2, (1, 2)) / np.log(2) / (filters[:, 0] ** 2).sum((1, 2))
    spread = np.sqrt(power * (ifft2(filters.sum(1)).real ** 2).sum((1, 2)) * plane.size)
    noise = spread * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
    return np.maximum(energy - noise[:, None, None], 0).sum(0) / (amplitudes.sum((0, 1)) + 1e-4)


@lru_cache(maxsize=2)
def _log_gabor(shape: tuple[int, int]) -> NDArray[np.float32]:
    """`[orientations, scales, H, W]`, in frequency."""
    down, across = np.meshgrid(fftfreq(shape[0]), fftfreq(shape[1]), indexing="ij")
    radius = np.maximum(np.hypot(down, across), 1e-9)
    waves = _SHORTEST_WAVE * 2.0 ** np.arange(_SCALES)[:, None, None]
    radial = np.exp(-(np.log(radius * waves) ** 2) / (2 * np.log(_BANDWIDTH) ** 2)) / (1 + (radius / 0.45) ** 30)
    turned = np.arctan2(-down, across) - np.pi * np.arange(_ORIENTATIONS)[:, None, None] / _ORIENTATIONS
    angular = np.exp(-(np.angle(np.exp(1j * turned)) ** 2) / (2 * (np.pi / _ORIENTATIONS / 1.2) ** 2))
    return (angular[:, None] * radial).astype(np.float32)
