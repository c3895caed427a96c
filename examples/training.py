"""Trains an example's small model the first time that it is loaded. Your own model needs none of this."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

DATA = Path(__file__).resolve().parents[2] / "shared/data"
WEIGHTS = Path(__file__).with_name("weights")


def trained(
    model: nn.Module, steps: int, prepare_loss: Callable[[], Callable[[], Tensor]], rate: float = 0.006, name: str = ""
) -> nn.Module:
    """`prepare_loss` reads the data, and returns a function that gives the loss on a random batch."""
    name = name or type(model).__name__
    path = WEIGHTS / f"{name}.safetensors"
    if not path.exists():
        print(f"Training {name}, once...")
        loss = prepare_loss()
        optimiser = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        WEIGHTS.mkdir(exist_ok=True)
        save_file(model.state_dict(), path.with_suffix(f".{os.getpid()}"))
        path.with_suffix(f".{os.getpid()}").replace(path)
    model.load_state_dict(load_file(path))
    return model
