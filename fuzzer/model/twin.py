import copy
from typing import Any

import torch
from torch import nn


def twin_for_bfloat16(models: list[nn.Module], channels_last: bool) -> list[nn.Module]:
    """Copies that share the weights and nothing else, so that no rough value stays behind in a model's own caches.

    Convolutions are half again as quick with `channels_last`, but a model that takes a `view` of one refuses it.
    """
    everything = nn.ModuleList(models)
    shared: dict[int, Any] = {id(weight): weight for weight in everything.parameters()}
    with torch.inference_mode(False):
        for layer in everything.modules() if channels_last else ():
            if isinstance(layer, nn.Conv2d) and id(layer.weight) in shared:
                rough = layer.weight.detach().to(torch.bfloat16, memory_format=torch.channels_last)
                shared[id(layer.weight)] = nn.Parameter(rough, requires_grad=False)
        return copy.deepcopy(models, shared)
