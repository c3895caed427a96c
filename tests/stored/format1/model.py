from pathlib import Path

from safetensors.torch import load_file
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 12, batch_first=True)
        self.head = nn.Linear(12, 10)

    def forward(self, images):
        return self.head(self.rnn(images[:, 0])[1][0])


def load():
    model = Reader()
    model.load_state_dict(load_file(Path(__file__).with_name("weights.safetensors")))
    return model
