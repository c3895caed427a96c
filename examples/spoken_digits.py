"""Audio: a GRU on log spectra that recognises the Free Spoken Digit Dataset's digits."""

from collections.abc import Callable

import soundfile
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from training import DATA, trained

WINDOW, HOP = 256, 128


class SpokenDigits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bands = nn.Linear(WINDOW // 2 + 1, 48)
        self.rnn = nn.GRU(48, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, waves: Tensor, lengths: Tensor) -> Tensor:
        window = torch.hann_window(WINDOW, device=waves.device)
        spectra = torch.stft(waves, WINDOW, HOP, window=window, center=False, return_complex=True).mT
        features = self.bands(torch.log(spectra.real**2 + spectra.imag**2 + 1e-5) / 4 + 1)
        frames = (lengths.cpu() - WINDOW) // HOP + 1
        _, last = self.rnn(pack_padded_sequence(features, frames, batch_first=True, enforce_sorted=False))
        return self.head(last[0])


def recordings(takes: range) -> list[tuple[Tensor, int]]:
    paths = [path for take in takes for path in sorted(DATA.glob(f"fsdd/*_{take}.wav"))]
    return [(torch.from_numpy(soundfile.read(path, dtype="float32")[0]), int(path.name[0])) for path in paths]


def seeds() -> list[tuple[Tensor, int]]:
    return recordings(range(5))


def train() -> list[tuple[Tensor, int]]:
    return recordings(range(5, 20))


def load() -> nn.Module:
    model = SpokenDigits()

    def prepare_loss() -> Callable[[], Tensor]:
        data = train()

        def loss() -> Tensor:
            waves, labels = zip(*(data[row] for row in torch.randint(len(data), (32,))), strict=True)
            scores = model(pad_sequence(list(waves), batch_first=True), torch.tensor([len(wave) for wave in waves]))
            return nn.functional.cross_entropy(scores, torch.tensor(labels))

        return loss

    return trained(model, 600, prepare_loss)
