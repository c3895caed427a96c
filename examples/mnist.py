"""The MNIST LSTM that DeepStellar's authors published. It reads one image row per step."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).resolve().parents[2] / "shared/models/mnist_lstm.safetensors"


class MnistLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.LSTM(28, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        states, _ = self.rnn(images[:, 0])
        return self.head(states[:, -1])


def load() -> nn.Module:
    model = MnistLstm()
    model.load_state_dict(load_file(WEIGHTS))
    return model
