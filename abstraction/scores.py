"""A classifier's outputs, in one form."""

import torch
from torch import Tensor


def as_logits(scores: Tensor, are_probabilities: bool) -> Tensor:
    """`[B, classes]`. A single score is that of class 1 against class 0."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if are_probabilities else torch.zeros_like(scores), scores], 1)
    return scores.clamp(min=1e-38).log() if are_probabilities else scores
