"""The two precisions that a model runs in."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32, which cuDNN uses by default, and the bfloat16 that a model's own code may have allowed a CPU.

    Either now and then changes a label. torch has older and newer switches, and refuses to read the older ones while
    the two disagree. So both are set, and the older are put back only if they could be read.
    """
    backends: Any = torch.backends
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    newer += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before, cudnn, matmul = [each.fp32_precision for each in newer], True, "highest"
    with suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()

    def switch(cudnn: bool, matmul: str, precisions: list[str]) -> None:
        backends.cudnn.allow_tf32 = cudnn
        torch.set_float32_matmul_precision(matmul)
        for each, precision in zip(newer, precisions, strict=True):
            each.fp32_precision = precision

    switch(False, "highest", ["ieee"] * len(newer))
    try:
        yield
    finally:
        switch(cudnn, matmul, before)


class Rough:
    """Runs a model in bfloat16, wherever torch thinks that safe."""

    def __init__(self, model: nn.Module) -> None:
        self.is_on = False
        self._model = model
        self._filters: list[tuple[Tensor, Tensor]] = []

    def try_channels_last(self, run: Callable[[], object]) -> None:
        """Convolutions are half again as quick that way, but a model that takes a `view` of one refuses it."""
        layers = (part for part in self._model.modules() if isinstance(part, nn.Conv2d))
        weights = {weight for layer in layers for weight in layer.parameters(recurse=False) if weight.ndim == 4}
        with torch.inference_mode(False):
            self._filters = [(w, w.detach().to(torch.bfloat16, memory_format=torch.channels_last)) for w in weights]
        try:
            with self.on():
                run()
        except RuntimeError:
            self._filters = []

    @contextmanager
    def on(self) -> Iterator[None]:
        exact = [weight.data for weight, _ in self._filters]
        try:
            self.is_on = True
            for weight, rough in self._filters:
                weight.data = rough
            yield
        finally:
            self.is_on = False
            for (weight, _), data in zip(self._filters, exact, strict=True):
                weight.data = data

    def casting(self) -> AbstractContextManager[Any]:
        """Around the model itself; its pre- and postprocessing stay as they are."""
        return torch.autocast("cpu", torch.bfloat16) if self.is_on else nullcontext()
