from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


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
