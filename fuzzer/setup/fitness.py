"""Refuses a strategy, a criterion or an input kind that cannot work on this model or these inputs."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from msgspec import MsgspecError, msgpack
from torch import Tensor

from fuzzer import parts
from fuzzer.errors import UserError, explain
from fuzzer.model.target import Target
from fuzzer.project import Project
from mutators import Batch, Mutator, Recipes, Steerable

_WAY_OUT = "Use 'strategy: auto', which needs none."


def require_fit_inputs(project: Project) -> None:
    config, search = project.config, parts.strategy(project).search
    if search.needs_gradient and not issubclass(parts.mutator_class(project), Steerable):
        raise UserError(f"{config.strategy} follows a gradient, and {config.kind} inputs have none. {_WAY_OUT}")
    if search.needs_peers and not config.peers:
        raise UserError(
            f"{config.strategy} looks for inputs on which several models disagree. "
            "Name the others, as in 'peers: [other.py:load]'."
        )
    if search.needs_gradient and config.peers and not search.needs_peers:
        raise UserError(f"{config.strategy} works on one model. Remove 'peers', or use 'strategy: deepxplore'.")


def require_fit_mutator(mutator: Mutator) -> None:
    """A user's own may break the protocol in ways that would otherwise show only in the store."""

    def require(is_right: bool, what: str) -> None:
        if not is_right:
            raise UserError(f"In {type(mutator).__name__}, {what}. See docs/architecture.md.")

    require(hasattr(mutator, "width"), "'width' must be the number of parameters in a recipe")
    recipes = mutator.unchanged(torch.zeros(2, dtype=torch.int64, device=mutator.device))
    recipes = mutator.mutate(recipes, torch.Generator(mutator.device).manual_seed(0))
    is_whole = isinstance(recipes, Recipes) and recipes.parameters.shape == (2, mutator.width)
    require(is_whole and recipes.parameters.dtype == torch.float32, "'apply' must give Recipes of float32 [B, width]")
    batch, original = mutator.render(recipes), mutator.originals[0]
    require(isinstance(batch, Batch) and len(batch) == 2, "'render' must give a Batch with one input for each recipe")
    if getattr(mutator, "medium", None) == "tabular":
        shape = np.shape(original)
        require(np.shape(batch.items()[0]) == shape, f"'render' must give float32 {list(shape)}, as the seeds are")
    distances, descriptions = mutator.distance(recipes), mutator.describe(recipes)
    require(isinstance(distances, Tensor) and distances.shape == (2,), "'distance' must give a tensor [B]")
    try:
        msgpack.decode(msgpack.encode(descriptions), type=tuple[dict[str, Any], dict[str, Any]])
    except (TypeError, ValueError, MsgspecError):
        require(False, "'describe' must give a dict of plain Python values for each recipe")


def require_fit_model(target: Target, example: Batch, signals: Collection[str]) -> None:
    config = target.project.config
    target.run(example[:1], signals)
    if not parts.strategy(target.project).search.needs_gradient:
        return
    if config.oracle != "classes":
        raise UserError(
            f"{config.strategy} follows the gradient of class scores, and this model is judged by {config.oracle}. "
            f"{_WAY_OUT}"
        )

    def spread(outputs: Tensor, neurons: object) -> Tensor:
        # Not their sum, which for probabilities is constant.
        return outputs.square().sum(1, keepdim=True)

    try:
        gradients = target.differentiate(example, signals, spread)[2]
        reason = None if gradients.nan_to_num(0).any() else "it is zero everywhere"
    except Exception as error:
        reason = explain(error)
    if reason:
        raise UserError(
            f"{config.strategy} follows a gradient, and none gets from this model's output back to its input "
            f"({reason}). Look for rounding, detach, no_grad or NumPy in the model and its 'preprocess'. {_WAY_OUT}"
        )
