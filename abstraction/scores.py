"""A model's outputs, in one form."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_logits(scores: Tensor, are_probabilities: bool) -> Tensor:
    """`[B, classes]`. A single score is that of class 1 against class 0."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if are_probabilities else torch.zeros_like(scores), scores], 1)
    return scores.clamp(min=1e-38).log() if are_probabilities else scores


def answers_in(output: Any) -> list[Tensor | list[str]]:
    """Whatever in a model's output might be its answer, the likeliest first."""
    # Tables first: beside them, a final state `[1, B, H]` would pass for the answer whenever B is 1.
    return sorted(_parts(output), key=lambda part: isinstance(part, Tensor) and part.ndim > 2)


def _parts(output: Any) -> Iterator[Tensor | list[str]]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, np.ndarray):
        yield from _parts(torch.from_numpy(output) if output.dtype.kind in "fiu" else output.tolist())
    elif hasattr(output, "logits"):
        yield from _parts(output.logits)
    elif isinstance(output, Mapping):
        yield from _parts([output[key] for key in sorted(output, key=lambda key: key not in ("logits", "scores"))])
    elif isinstance(output, tuple | list) and output:
        if all(isinstance(part, str) for part in output):
            yield list(output)
        elif all(isinstance(part, float) for part in output):
            yield torch.tensor(output)
        else:
            for part in output:
                yield from _parts(part)
