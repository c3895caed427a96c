"""The default detector: how far a trace lies from the benign ones that end in the same answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from abstraction.pca import StreamingPCA
from abstraction.trace import Trace

# Phases and components. Traces of one length are compared step by step. Otherwise only rough phases line up;
# each then pools many steps, and can bear more components.
_ALIGNED, _UNALIGNED = (32, 16), (4, 48)
# A class's own covariance counts for half when it has this many inputs a component.
_INPUTS_FOR_COVARIANCE = 2
_RIDGE = 1e-4
# A margin counts against an input once it is narrower than that of all but this share of benign ones.
_NARROW = 0.01


class Seen(NamedTuple):
    """What the model made of a batch."""

    trace: Trace
    logits: Tensor | None = None
    """`[B, classes]`; None if it is no classifier."""


@dataclass(frozen=True)
class StepGaussians:
    """One Gaussian for each predicted class and phase of the trace, over the leading principal components."""

    components: Tensor
    """`[K, D]`"""
    whitening: Tensor
    """`[classes, phases, K + 1, K]`: takes a projected state, with a 1 after it, to a standard normal."""
    narrow: Tensor
    """The margin below which an answer is suspect, and what each further factor of e adds to the score."""

    @classmethod
    def fit(cls, batches: Callable[[], Iterable[Seen]]) -> "StepGaussians":
        """From two passes over benign inputs."""
        pca, lengths, classes = StreamingPCA(), set(), 1
        for trace, logits in batches():
            pca.add(trace.vectors())
            lengths.update(trace.steps.tolist())
            classes = 1 if logits is None else logits.shape[1]
        phases, count = _ALIGNED if len(lengths) == 1 else _UNALIGNED
        components, phases = pca.components(count), min(phases, max(lengths))
        size = len(components) + 1
        moments = components.new_zeros(classes, phases, size, size, dtype=torch.float64)
        inputs = moments.new_zeros(classes)
        for seen in batches():
            points, groups = _located(seen, components, phases)
            inputs += _predicted(seen).bincount(minlength=classes)
            groups, order = groups[seen.trace.mask].sort()
            distinct, counts = groups.unique_consecutive(return_counts=True)
            for group, own in zip(
                distinct.tolist(), points[seen.trace.mask][order].double().split(counts.tolist()), strict=True
            ):
                moments.view(-1, size, size)[group].addmm_(own.T, own)
        return cls(components, _whitening(moments, inputs).float(), components.new_zeros(2))

    def calibrated(self, batches: Iterable[Seen]) -> tuple["StepGaussians", Tensor]:
        """Sets how much a narrow margin weighs, from held-out benign inputs. Also gives their scores."""
        measured = [(self.distances(seen), _margins(seen)) for seen in batches]
        distances, margins = map(torch.cat, zip(*measured, strict=True))
        # Both tails fall off about exponentially, so on this scale equal scores are about equally rare.
        narrow = torch.stack([margins.nan_to_num(posinf=0).quantile(_NARROW), distances.std(correction=0)])
        fitted = replace(self, narrow=narrow)
        return fitted, fitted._combined(distances, margins)

    def score(self, seen: Seen) -> Tensor:
        """The mean Mahalanobis distance over the steps, plus a term for an answer that was barely won."""
        return self._combined(self.distances(seen), _margins(seen)).nan_to_num_(torch.finfo(torch.float32).max)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _combined(self, distances: Tensor, margins: Tensor) -> Tensor:
        return torch.addcmul(distances, (self.narrow[0] / margins.clamp(min=1e-9)).clamp_(min=1).log_(), self.narrow[1])

    def distances(self, seen: Seen) -> Tensor:
        points, groups = _located(seen, self.components, self.whitening.shape[1])
        size = points.shape[2]
        rows = torch.add(
            torch.arange(size, device=groups.device, dtype=torch.int32), groups.int().view(-1, 1), alpha=size
        )
        # A weighted sum of rows is each step's own matrix product, without gathering a matrix for each.
        white = embedding_bag(rows, self.whitening.flatten(0, 2), mode="sum", per_sample_weights=points.flatten(0, 1))
        distances = white.norm(dim=1).view_as(groups)
        if seen.trace.lengths is None:
            return distances.mean(1)
        return distances.masked_fill_(~seen.trace.mask, 0).sum(1) / seen.trace.steps


def _predicted(seen: Seen) -> Tensor:
    return torch.zeros_like(seen.trace.steps) if seen.logits is None else seen.logits.argmax(1)


def _margins(seen: Seen) -> Tensor:
    if seen.logits is None:
        return torch.full_like(seen.trace.steps, torch.inf, dtype=torch.float32)
    best, second = seen.logits.float().topk(2).values.T
    return best - second


def _located(seen: Seen, components: Tensor, phases: int) -> tuple[Tensor, Tensor]:
    """Each step's projection with a 1 after it, `[B, T, K + 1]`, and the number of its Gaussian."""
    trace = seen.trace
    steps = torch.arange(trace.states.shape[1], device=components.device) * phases
    phase = (
        steps // len(steps)
        if trace.lengths is None
        else (steps // trace.lengths.clamp(min=1)[:, None]).clamp_(max=phases - 1)
    )
    states = trace.states.to(components.dtype)
    # An RNN's output is time-major in memory; following it avoids a copy.
    projected = (
        (states.transpose(0, 1) @ components.T).transpose(0, 1) if trace.is_time_major else states @ components.T
    )
    return pad(projected, (0, 1), value=1), torch.add(phase, _predicted(seen)[:, None], alpha=phases)


def _whitening(moments: Tensor, inputs: Tensor) -> Tensor:
    """From each Gaussian's sums of products, and each class's number of inputs."""

    def estimates(moments: Tensor) -> tuple[Tensor, Tensor]:
        scaled = moments / moments[..., -1:, -1:].clamp(min=1)
        means = scaled[..., -1:, :-1]
        return means, scaled[..., :-1, :-1] - means.mT @ means

    (means, covariances), (overall_mean, overall) = estimates(moments), estimates(moments.sum(0))
    counts = moments[..., -1:, -1:]
    inputs = inputs[:, None, None, None].minimum(counts)
    # Inputs that are alone in their class say nothing of the spread within one.
    freedom = counts * (1 - 1 / inputs.clamp(min=1))
    within = ((covariances * counts).sum(0) + overall) / (freedom.sum(0) + 1)
    own = inputs / (inputs + _INPUTS_FOR_COVARIANCE * covariances.shape[-1])
    # A mean that is little known widens the spread around it, and a class never seen gets the overall Gaussian.
    covariances = torch.lerp(within.expand_as(covariances), covariances, own) * (1 + 1 / inputs.clamp(min=1))
    covariances = torch.where(inputs >= 1, covariances, overall)
    identity = torch.eye(covariances.shape[-1], dtype=covariances.dtype, device=covariances.device)
    ridge = _RIDGE * overall.diagonal(0, -2, -1).mean() + 1e-12
    matrices = torch.linalg.solve_triangular(
        torch.linalg.cholesky(covariances + ridge * identity), identity, upper=False
    ).mT
    return torch.cat([matrices, -torch.where(inputs >= 1, means, overall_mean) @ matrices], -2)
