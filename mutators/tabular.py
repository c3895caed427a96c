"""Tables: small shifts of each feature, within that feature's rules."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat
from torch import Tensor

from mutators.batch import Batch, Items
from mutators.mutator import Context, Description, MutationOptions, MutatorError, Part, Steerable
from mutators.recipes import Recipes, integers, rows_where, uniform

_ROWS_TRIED = 64


class Rule(BaseModel):
    """What is left out follows from the data."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fixed: bool | None = None
    increase_only: bool = False
    decrease_only: bool = False
    integer: bool | None = None
    range: tuple[float, float] | None = None
    step: NonNegativeFloat | None = None
    """The largest change, in the feature's own units."""


def _as_rule(value: Any) -> Any:
    """Accepts `fixed` or `[increase-only, integer]` for the rules that are switches."""
    switches = [value] if isinstance(value, str) else value
    fields = dict.fromkeys(switches, True) if isinstance(switches, list) else value
    return {str(key).replace("-", "_"): part for key, part in fields.items()} if isinstance(fields, dict) else value


class TabularOptions(MutationOptions):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    radius: Annotated[float, Field(gt=0)] = 0.1
    """The largest change of a feature, in its standard deviations."""
    rules: dict[str, Annotated[Rule, BeforeValidator(_as_rule)]] = Field(default_factory=dict)
    """By a column's name or number."""


class TabularMutator(Steerable):
    """For float32 originals `[F]`, or series `[T, F]`. A recipe holds each value's shift, as a share of its largest."""

    medium = "tabular"
    Options = TabularOptions
    options: TabularOptions

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        # Its failures are disagreements, which need no label: only the rules and the ranges hold it back.
        return {"radius": 5} if paper == "deepxplore" else {}

    @classmethod
    def gather(cls, originals: Items, options: TabularOptions, context: Context) -> list[dict[str, Any]]:
        """Each value's name and limits. In a series, every step has its feature's."""
        seeds = sample = np.array(originals, np.float64)
        if context.sample is not None:
            sample = np.array(context.sample(), np.float64)
            if sample.shape[1:] != seeds.shape[1:]:
                sizes = [" x ".join(map(str, rows.shape[1:])) for rows in (seeds, sample)]
                raise MutatorError(f"The seeds have {sizes[0]} features and 'train' has {sizes[1]}.")
        count = seeds.shape[-1]
        names = context.features or tuple(map(str, range(seeds[0].size)))
        places = {str(place): place for place in range(count)}
        places |= {
            name.casefold().partition("@")[0] if seeds.ndim > 2 else name.casefold(): place
            for place, name in enumerate(names[:count])
        }
        if unknown := [key for key in options.rules if key.casefold() not in places]:
            known = ", ".join(names[:count]) if seeds.ndim == 2 else f"0 to {count - 1}"
            raise MutatorError(f"'rules' names {unknown[0]!r}, which is not a feature. They are: {known}.")
        rules = {places[key.casefold()]: rule for key, rule in options.rules.items()}
        features = [_limits(names[at], sample[..., at].ravel(), rules.get(at), options.radius) for at in range(count)]
        wholes = [at for at, feature in enumerate(features) if feature["integer"] and feature["up"] and at not in rules]
        if wholes and context.categories is not None:
            rows = sample[np.random.RandomState(0).permutation(len(sample))[:_ROWS_TRIED]].astype(np.float32)
            for at in context.categories(rows, wholes):
                features[at] |= {"down": 0.0, "up": 0.0, "category": True}
        return [features[at % count] | {"name": name} for at, name in enumerate(names)]

    def __init__(self, originals: Items, options: TabularOptions, device: torch.device, material: Any) -> None:
        super().__init__(originals, options, device, material)
        self.operators, self.width = {"shift": 1.0}, len(material)
        self._rows = torch.from_numpy(np.array(originals, np.float32)).flatten(1).to(device)
        self._down, self._up, low, high, is_integer = (
            torch.tensor([feature[key] for feature in material], device=device)
            for key in ("down", "up", "low", "high", "integer")
        )
        self._movable, self._wholes = rows_where(self._down + self._up), rows_where(is_integer)
        # A seed that is already outside the range may stay there, but goes no farther out.
        rows = self._rows
        self._bounds = (
            torch.where(is_integer, rows + (low - rows).ceil(), low).clamp(min=low).fmin(rows),
            torch.where(is_integer, rows + (high - rows).floor(), high).clamp(max=high).fmax(rows),
        )
        if not len(self._movable):
            raise MutatorError("No feature can change. Give more seeds or 'train', or a 'step' in some feature's rule.")
        # Standard deviations, unless a rule gives the step.
        self.units = torch.maximum(self._down, self._up) / options.radius

    def remarks(self) -> list[str]:
        def remark(feature: dict[str, Any]) -> str:
            step = max(feature["down"], feature["up"])
            reason = " (the model takes it as a category)" * feature.get("category", False)
            moves = f"by up to {step:.3g}" + " in whole numbers; if it is a code, make it fixed" * feature["integer"]
            name = feature["name"].removesuffix("@0")
            return f"{name} moves {moves}" if step else f"{name} stays{reason}"

        return [remark(feature) for feature in self.material[: np.shape(self.originals[0])[-1]]]

    @property
    def reach(self) -> float:
        return self.options.radius

    def confine(self, origins: Tensor, changes: Tensor) -> Tensor:
        return changes.clamp(-self.reach * self._down.sign(), self.reach * self._up.sign())

    def recipes(self, origins: Tensor, changes: Tensor) -> Recipes:
        return Recipes(origins, changes / self.reach)

    def random_changes(self, origins: Tensor, generator: torch.Generator) -> Tensor:
        return (2 * uniform(generator, len(origins), self.width) - 1) * self.reach

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        """Shifts one random feature, and each of the others with a chance that is itself random."""
        count = len(recipes)
        chosen = uniform(generator, count, self.width) < uniform(generator, count, 1).square_()
        chosen.scatter_(1, self._movable[integers(generator, len(self._movable), count, 1)], True)
        lowest, highest = -self._down.sign(), self._up.sign()
        shares = lowest + uniform(generator, count, self.width) * (highest - lowest)
        return Recipes(recipes.origins, torch.where(chosen, shares, recipes.parameters))

    def refine(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        """Moves a few features to one end of their ranges."""
        chosen = uniform(generator, len(recipes), self.width) < 1 / len(self._movable)
        chosen.scatter_(1, self._movable[integers(generator, len(self._movable), len(recipes), 1)], True)
        ends = torch.where(uniform(generator, *chosen.shape) < 0.5, -self._down.sign(), self._up.sign())
        return Recipes(recipes.origins, torch.where(chosen, ends, recipes.parameters))

    def borrow(self, recipes: Recipes, donors: Recipes, generator: torch.Generator) -> Recipes:
        taken = uniform(generator, len(recipes), self.width) < uniform(generator, len(recipes), 1)
        return Recipes(recipes.origins, torch.where(taken, donors.parameters, recipes.parameters))

    def _shifted(self, recipes: Recipes) -> tuple[Tensor, Tensor]:
        rows, lowest, highest = (part.index_select(0, recipes.origins) for part in (self._rows, *self._bounds))
        shifts = recipes.parameters.clamp(max=0).mul_(self._down).add_(recipes.parameters.clamp(min=0).mul_(self._up))
        if len(self._wholes):
            shifts.index_copy_(1, self._wholes, shifts.index_select(1, self._wholes).round_())
        return rows, shifts.add_(rows).clamp_(lowest, highest)

    def parts(self) -> list[Part]:
        return [Part([feature], is_continuous=True) for feature in range(self.width)]

    def render(self, recipes: Recipes) -> Batch:
        return Batch(self._shifted(recipes)[1].unflatten(1, np.shape(self.originals[0])))

    def distance(self, recipes: Recipes) -> Tensor:
        rows, mutants = self._shifted(recipes)
        return ((mutants - rows).abs() / torch.maximum(self._down, self._up)).nan_to_num_(0, 0).sum(1)

    def describe(self, recipes: Recipes) -> list[Description]:
        rows, mutants = self._shifted(recipes)
        shifts = (
            {feature["name"]: float(f"{shift:.4g}") for feature, shift in zip(self.material, row, strict=True) if shift}
            for row in (mutants - rows).nan_to_num_(0).tolist()
        )
        return [{"shift": shift} if shift else {} for shift in shifts]


def _limits(name: str, values: Any, given: Rule | None, radius: float) -> dict[str, Any]:
    rule, values = given or Rule(), values[np.isfinite(values)]
    values = values if len(values) else np.zeros(1)
    low, high = rule.range or (values.min(), values.max())
    if low > high:
        raise MutatorError(f"The range of {name!r} must be [low, high].")
    is_integer = bool((values == np.rint(values)).all()) if rule.integer is None else rule.integer
    step = radius * values.std() if rule.step is None else rule.step
    if is_integer:
        # Flags and category codes vary too little for a whole step, so they stay put unless a rule is given.
        step = max(np.floor(step), given is not None and rule.step is None)
    is_flag = given is None and len(values) > 2 and len(np.unique(values)) <= 2
    step = 0.0 if rule.fixed or is_flag else float(step)
    down, up = step * (not rule.increase_only), step * (not rule.decrease_only)
    return {"name": name, "down": down, "up": up, "low": float(low), "high": float(high), "integer": is_integer}
