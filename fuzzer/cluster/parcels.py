"""Loaded models in transit, for a node that cannot load them itself. They are never stored."""

import copyreg
import io
from typing import Any

import torch
from ray import cloudpickle
from torch import nn
from torch.nn.utils import parametrize

from fuzzer.project import Project


def pack_models(models: list[nn.Module]) -> bytes:
    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.jit.ScriptModule):
                return _load_script, (value.save_to_buffer(),)
            if isinstance(value, nn.Module) and parametrize.is_parametrized(value):
                # torch refuses these only because their classes have no name, and here classes can travel whole.
                return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(models)
    return buffer.getvalue()


def unpack_models(project: Project, parcel: bytes) -> list[nn.Module]:
    for reference in (project.config.model, *project.config.peers):
        project.load("model", reference)  # Its classes must be there to be found.
    return cloudpickle.loads(parcel)


def _load_script(data: bytes) -> nn.Module:
    return torch.jit.load(io.BytesIO(data))
