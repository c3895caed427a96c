"""From a batch to the model's own arguments, and from its own output to something that an oracle can judge."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from abstraction.scores import answers_in
from fuzzer.errors import UserError
from fuzzer.store.records import Value, unpack

Outputs: TypeAlias = Tensor | list[str]
"""Class scores or numbers `[B, N]`, or one transcript per input."""


@dataclass(frozen=True)
class Padded:
    """What `preprocess` returns to declare each input's length beside the model's arguments."""

    arguments: Any
    lengths: Any


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    lengths: Tensor | None
    mask: Tensor | None

    @classmethod
    def of(
        cls, prepared: Any, names: list[str], device: torch.device, lengths_device: torch.device, dtype: torch.dtype
    ) -> "Call":
        """`prepared` is a tensor, tuple or dict, perhaps `Padded`. `names` are those of the model's parameters."""
        lengths = None
        if isinstance(prepared, Padded):
            prepared, lengths = prepared.arguments, torch.as_tensor(prepared.lengths)

        def placed(name: str, value: Any) -> Any:
            nonlocal lengths
            if not isinstance(value, Tensor):
                return value
            if value.is_floating_point():
                return value.to(device, dtype)
            if value.ndim == 1 and "len" in str(name).lower():
                lengths = value if lengths is None else lengths
                return value.to(lengths_device)
            return value.to(device)

        if isinstance(prepared, Mapping):
            args, kwargs = (), {name: placed(name, value) for name, value in prepared.items()}
        else:
            values = prepared if type(prepared) is tuple else (prepared,)
            args, kwargs = tuple(map(placed, chain(names, repeat("")), values)), {}
        return cls(args, kwargs, lengths, (dict(zip(names, args, strict=False)) | kwargs).get("attention_mask"))

    @property
    def is_padded(self) -> bool:
        return self.lengths is not None or self.mask is not None

    def shapes(self) -> tuple[torch.Size, ...]:
        return tuple(value.shape for value in (*self.args, *self.kwargs.values()) if isinstance(value, Tensor))


def read_outputs(output: Any, size: int) -> Outputs:
    """The first thing in `output` that has one answer per input; `logits` come before the rest."""
    seen = []
    for part in answers_in(output):
        if isinstance(part, list):
            if len(part) == size:
                return part
            seen.append(f"{len(part)} strings")
        else:
            is_flat = part.shape[:1] == (size,) and sum(extent > 1 for extent in part.shape[1:]) <= 1
            # A model that squeezes its output drops the batch axis of a single input.
            if part.is_floating_point() and part.numel() and (is_flat or (size == 1 and part.ndim <= 1)):
                return part.reshape(size, -1).to(torch.promote_types(part.dtype, torch.float32), copy=True)
            seen.append(f"{str(part.dtype).removeprefix('torch.')} {list(part.shape)}")
    raise UserError(
        f"For a batch of {size} the model gives {', '.join(seen) or type(output).__name__}, which cannot be judged. "
        "Name or correct a 'postprocess' function, so that it gives float class scores [B, C], numbers [B], "
        "or a list of B transcripts."
    )


def stacked_outputs(stored: list[Value], device: torch.device) -> Outputs:
    outputs = [unpack(value) for value in stored]
    if isinstance(outputs[0], str):
        return [str(text) for text in outputs]
    return torch.tensor(np.stack(outputs), device=device)
