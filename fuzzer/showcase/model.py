"""An LSTM that reads a handwritten digit row by row."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn


class DigitReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.LSTM(28, 96, batch_first=True)
        self.head = nn.Linear(96, 10)

    def forward(self, images: Tensor) -> Tensor:
        states, _ = self.rnn(images[:, 0])
        return self.head(states[:, -1])


def load() -> nn.Module:
    model = DigitReader()
    model.load_state_dict(load_file(Path(__file__).with_name("weights.safetensors")))
    return model
