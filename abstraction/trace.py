"""A batch of hidden-state sequences."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

_FEW_COMPONENTS = 8


@dataclass(frozen=True)
class Trace:
    """One vector per input and step. Whatever lies past an input's length is padding."""

    states: Tensor
    """`[B, T, D]`"""
    lengths: Tensor | None = None
    """`[B]`, or None when every input fills all T steps."""

    def __len__(self) -> int:
        return self.states.shape[0]

    def __getitem__(self, rows: Tensor) -> "Trace":
        lengths = None if self.lengths is None else self.lengths.index_select(0, rows)
        return Trace(self.states.index_select(0, rows), lengths)

    @property
    def steps(self) -> Tensor:
        """Each input's number of real steps, `[B]`."""
        if self.lengths is not None:
            return self.lengths
        return torch.full((len(self),), self.states.shape[1], device=self.states.device)

    @property
    def mask(self) -> Tensor:
        """True at real steps, `[B, T]`."""
        return torch.arange(self.states.shape[1], device=self.states.device) < self.steps[:, None]

    def vectors(self) -> Tensor:
        """Every real step's vector, `[N, D]`, in no particular order."""
        if self.lengths is not None:
            return self.states[self.mask]
        return (self.states.transpose(0, 1) if self.is_time_major else self.states).flatten(0, 1)

    def unfolded(self, batch_size: int) -> "Trace":
        """Frames or sentences that a model folded into its batch become further steps."""
        if batch_size == len(self):
            return self
        return Trace(self.states.reshape(batch_size, -1, self.states.shape[2]))

    def to(self, device: torch.device | str) -> "Trace":
        return Trace(self.states.to(device), None if self.lengths is None else self.lengths.to(device))

    def extremes(self) -> tuple[Tensor, Tensor]:
        """Each input's lowest and highest value, `[B]`."""
        states = self.states.detach()
        if self.lengths is None:
            return states.amin((1, 2)).float(), states.amax((1, 2)).float()
        lowest, highest = states.amin(2).float(), states.amax(2).float()
        return lowest.masked_fill_(~self.mask, torch.inf).amin(1), highest.masked_fill_(~self.mask, -torch.inf).amax(1)

    def masked(self, mask: Tensor) -> "Trace":
        """Only the steps where `mask` `[B, T]` is set, moved to the front."""
        mask = mask.to(self.states.device, torch.bool)
        trace = Trace(self.states, mask.sum(1))
        if torch.equal(trace.mask, mask):
            return trace
        order = mask.argsort(dim=1, descending=True, stable=True)
        return Trace(self.states.take_along_dim(order[..., None], 1), trace.lengths)

    def project(self, directions: Tensor) -> "Trace":
        """Each vector's dot product with `directions` `[K, D]`."""
        # An RNN's output is time-major in memory whatever its shape says; follow it to avoid a copy.
        states = self.states.transpose(0, 1) if self.is_time_major else self.states
        projected = directions @ states.flatten(0, 1).to(directions.dtype).T
        projected = projected.unflatten(1, states.shape[:2])
        order = (2, 1, 0) if self.is_time_major else (1, 2, 0)
        return Trace(projected.permute(order), self.lengths)

    @property
    def is_time_major(self) -> bool:
        return self.states.stride(1) > self.states.stride(0)

    @staticmethod
    def concatenate(parts: Sequence["Trace"]) -> "Trace":
        """Joins batches, padding them to the longest."""
        if len(parts) == 1:
            return parts[0]
        longest = max(part.states.shape[1] for part in parts)
        if all(part.lengths is None and part.states.shape[1] == longest for part in parts):
            if parts[0].states.shape[2] > _FEW_COMPONENTS:
                return Trace(torch.cat([part.states for part in parts]))
            # Later work on one component is quicker where its steps lie side by side.
            if all(part.states.mT.is_contiguous() for part in parts):
                return Trace(torch.cat([part.states.mT for part in parts]).mT)
            return Trace(torch.cat([part.states.permute(2, 0, 1) for part in parts], 1).permute(1, 2, 0))
        states = [pad(part.states, (0, 0, 0, longest - part.states.shape[1])) for part in parts]
        return Trace(torch.cat(states), torch.cat([part.steps for part in parts]))
