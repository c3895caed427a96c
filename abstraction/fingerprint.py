"""What can be told of a model whatever device and wrapper it is in."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def fingerprint(*models: nn.Module) -> str:
    """Of the weights."""
    digest = hashlib.sha256()
    for name, value in (pair for model in models for pair in innermost(model).state_dict().items()):
        if isinstance(value, Tensor):
            dense = (value.dequantize() if value.is_quantized else value.to_dense()).cpu().contiguous()
            digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
            digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def innermost(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.DataParallel):
        return innermost(model.module)
    inner = getattr(model, "_orig_mod", None)
    return innermost(inner) if isinstance(inner, nn.Module) else model


def parameter_names(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, nn.Module):
        function = function.forward
    if isinstance(function, torch.ScriptMethod):
        return [argument.name for argument in function.schema.arguments[1:]]
    return [] if inspect.isbuiltin(function) else list(inspect.signature(function).parameters)
