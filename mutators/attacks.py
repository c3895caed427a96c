"""FGSM, BIM and DeepFool as plain functions of a model that gives logits. Nothing here is quantised."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Model = Callable[[Tensor], Tensor]
Bounds = tuple[float, float]

OVERSHOOT = 0.02


def fgsm(model: Model, inputs: Tensor, labels: Tensor, eps: float, bounds: Bounds = (0, 1)) -> Tensor:
    """One step of `eps` along the sign of the loss's gradient (Goodfellow et al., 2015)."""
    return bim(model, inputs, labels, eps, eps, steps=1, bounds=bounds)


def bim(
    model: Model,
    inputs: Tensor,
    labels: Tensor,
    eps: float,
    step: float,
    steps: int = 10,
    stop_at_flip: bool = False,
    bounds: Bounds = (0, 1),
) -> Tensor:
    """Small FGSM steps that stay within `eps` (Kurakin et al., 2017)."""
    lowest, highest = (inputs - eps).clamp_(min=bounds[0]), (inputs + eps).clamp_(max=bounds[1])
    attacked = inputs.clone()
    for _ in range(steps):
        with differentiating(model):
            point = attacked.detach().requires_grad_()
            logits = model(point)
            is_moving = (logits.argmax(1) == labels) | (not stop_at_flip)
            if stop_at_flip and not is_moving.any():
                break
            losses = cross_entropy(logits, labels, reduction="none") * is_moving
            signs = gradients_of(losses[:, None], point).sign_().view_as(attacked)
        attacked = signs.mul_(step).add_(attacked).clamp_(lowest, highest)
    return attacked


def deepfool(
    model: Model, inputs: Tensor, labels: Tensor, steps: int = 50, candidates: int = 10, bounds: Bounds = (0, 1)
) -> Tensor:
    """Steps to the nearest linearised boundary until the label changes (Moosavi-Dezfooli et al., 2016)."""
    attacked, total = inputs.clone(), torch.zeros_like(inputs)
    rows, rivals = torch.arange(len(inputs), device=inputs.device), None
    for _ in range(steps):
        # Inputs that have flipped are left out before the many backward passes, at the price of one more forward.
        with torch.no_grad():
            logits = model(attacked[rows])
        rivals = nearest_rivals(logits, labels, candidates - 1) if rivals is None else rivals
        rows = rows[logits.argmax(1) == labels[rows]]
        if not len(rows):
            break
        with differentiating(model):
            point = attacked[rows].requires_grad_()
            gaps = gaps_to(model(point), labels[rows], rivals[rows])
            gradients = gradients_of(gaps, point)
        total[rows] += step_to_boundary(gaps.detach(), gradients).view_as(point)
        attacked[rows] = (inputs[rows] + (1 + OVERSHOOT) * total[rows]).clamp_(*bounds)
    return attacked


def nearest_rivals(logits: Tensor, labels: Tensor, most: int) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf).topk(min(most, logits.shape[1] - 1)).indices


def gaps_to(logits: Tensor, labels: Tensor, rivals: Tensor) -> Tensor:
    return logits.gather(1, rivals) - logits.gather(1, labels[:, None])


def step_to_boundary(gaps: Tensor, gradients: Tensor) -> Tensor:
    """The shortest step that closes one of the `gaps` `[B, K]`, if they follow their `gradients` `[B, K, N]`."""
    norms = gradients.norm(dim=2) + 1e-8
    distances, nearest = (gaps.abs() / norms).min(1)
    rows = torch.arange(len(gaps), device=gaps.device)
    # A hair further, so that an input on the boundary still moves.
    return gradients[rows, nearest] * ((distances + 1e-4) / norms[rows, nearest])[:, None]


def gradients_of(values: Tensor, inputs: Tensor) -> Tensor:
    """Each input's gradient of each of its `values` `[B, K]`, flattened: `[B, K, N]`."""
    totals = values.sum(0).unbind()
    gradients = [torch.autograd.grad(total, inputs, retain_graph=total is not totals[-1])[0] for total in totals]
    return torch.stack(gradients, 1).flatten(2)


@contextmanager
def differentiating(model: object) -> Iterator[None]:
    """Turns gradients on. cuDNN refuses an RNN's backward pass in eval mode, so it is off if there may be one."""
    parts = model.modules() if isinstance(model, nn.Module) else None
    may_recur = parts is None or any(isinstance(part, nn.RNNBase | torch.jit.ScriptModule) for part in parts)
    had_cudnn = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = had_cudnn and not may_recur
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.backends.cudnn.enabled = had_cudnn
