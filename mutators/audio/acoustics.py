"""What a microphone and a room do to a sound."""

import numpy as np
import torch
from torch import Tensor

from mutators.audio.playback import fast_size

# How long each room's echoes take to fall by 60 dB.
ROOM_SECONDS = (0.1, 0.15, 0.2, 0.3)


class Acoustics:
    def __init__(self, sample_rate: int, device: torch.device) -> None:
        self._sample_rate = sample_rate
        # By then the longest echo has fallen by 40 dB.
        self._tail = max(int(sample_rate * max(ROOM_SECONDS) * 2 / 3), 2)
        seconds = np.arange(self._tail) / sample_rate
        echoes = np.random.RandomState(0).standard_normal((len(ROOM_SECONDS), self._tail))
        echoes *= 10 ** (-3 * seconds / np.array(ROOM_SECONDS)[:, None]) * (seconds > 0.003)
        echoes /= np.linalg.norm(echoes, axis=1, keepdims=True).clip(min=1e-12)
        self._echoes = torch.from_numpy(echoes).to(device, torch.float32)
        self._by_size: dict[int, tuple[Tensor, Tensor]] = {}

    def apply(self, waves: Tensor, low_pass: Tensor, high_pass: Tensor, wet: Tensor, rooms: Tensor) -> Tensor:
        """Butterworth filters of orders 4 and 2 with no phase shift, then echoes of the relative amplitude `wet`.

        An infinite `low_pass`, and a zero `high_pass` or `wet`, leave the sound alone.
        """
        has_echoes = bool(wet.any())
        # Room for what rings on past the end, which would otherwise wrap round to the start.
        size = fast_size(waves.shape[1] + (self._tail if has_echoes else self._tail // 4))
        if size not in self._by_size:
            hertz = torch.fft.rfftfreq(size, 1 / self._sample_rate, device=waves.device).clamp_(min=1e-2)
            self._by_size[size] = hertz, torch.fft.rfft(self._echoes, size)
        hertz, echoes = self._by_size[size]
        above = (hertz / low_pass[:, None]).square_().square_().square_().add_(1)
        below = (high_pass[:, None] / hertz).square_().square_().add_(1)
        gain = above.mul_(below).mul_(1 + wet[:, None] ** 2).rsqrt_()
        spectra = torch.fft.rfft(waves, size).mul_(gain)
        if has_echoes:
            spectra *= echoes.index_select(0, rooms).mul_(wet[:, None]).add_(1)
        return torch.fft.irfft(spectra, size)[:, : waves.shape[1]]
