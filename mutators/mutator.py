"""What every input kind has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn.functional import pad

from mutators.batch import Batch, Items
from mutators.recipes import Recipes, uniform

Description = dict[str, Any]


class MutatorError(ValueError):
    """The inputs cannot be mutated as asked."""


@dataclass(frozen=True)
class Context:
    """What is known about the originals beyond their values."""

    sample_rate: int | None = None
    features: tuple[str, ...] = ()
    """The names of a table's columns."""
    path: Callable[[str], Path] = Path
    """Finds a file that an option names."""
    read: Callable[[str], Items] | None = None
    """Reads further inputs of the same kind from where an option says."""
    sample: Callable[[], Items] | None = None
    """Some training inputs."""
    categories: Callable[[Any, list[int]], list[int]] | None = None
    """From some rows of a table and some of its features, to those that the model takes as categories."""


class Part(NamedTuple):
    """Some columns of a recipe that belong together, such as one operator's or one changed pixel's."""

    columns: Sequence[int]
    is_continuous: bool = False


class MutationOptions(BaseModel):
    """A mutation budget. Each kind adds its own ranges."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    operators: tuple[str, ...] | None = None
    """The operators to use; by default, all."""


class Mutator(ABC):
    """What the originals may become. It makes recipes within budget, and renders, measures and describes them."""

    medium: ClassVar[str]
    """How inputs are read and written: image, audio, video, text, smiles or tabular."""
    Options: ClassVar[type[MutationOptions]] = MutationOptions

    revision: ClassVar[int] = 1
    """Raised whenever a recipe's parameters change their meaning, so that a stored one is never misread."""

    width: int
    """The number of parameters in a recipe."""
    operators: Mapping[str, float] = {"mutate": 1.0}
    """Each operator's name, and how often it is drawn compared with the others."""
    chosen: tuple[str, ...] = ()
    """The operators that set single values at will, which nothing in the world does by itself."""
    competing: tuple[str, ...] = ()
    """The operators that use up the chosen ones' budget."""
    litter = 1
    """How many mutants of one original to make together, where only those can share a forward pass."""

    def __init__(self, originals: Items, options: Any, device: torch.device, material: Any = None) -> None:
        """`material` is what `gather` returned."""
        self.originals = originals
        self.options = options
        self.device = device
        self.material = material

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        """Options that suit these originals, or that follow the named paper."""
        return {}

    @classmethod
    def for_fixed_size(cls) -> dict[str, Any]:
        """Options under which a mutant keeps its original's size, for a model that takes no other."""
        return {}

    @classmethod
    def gather(cls, originals: Items, options: Any, context: Context) -> Any:
        """What the operators need beyond the originals, as plain lists, dicts, numbers, text and bytes.

        It is worked out once and stored with the campaign, so workers need no files and recipes keep their meaning.
        """
        return None

    @classmethod
    def create(
        cls,
        originals: Items,
        device: torch.device | str = "cpu",
        paper: str | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Self:
        """A mutator with the defaults for `originals`, changed by `options`."""
        chosen = cls.Options(**cls.defaults(originals, paper) | options)
        return cls(originals, chosen, torch.device(device), cls.gather(originals, chosen, context or Context()))

    def unchanged(self, origins: Tensor) -> Recipes:
        """The recipes of the originals themselves."""
        return Recipes(origins, torch.zeros(len(origins), self.width, device=self.device))

    def mutate(self, recipes: Recipes, generator: torch.Generator) -> Recipes:
        """Each recipe after one more random operator."""
        return self.apply(recipes, self.draw_operators(recipes, generator), generator)

    def draw_operators(self, recipes: Recipes, generator: torch.Generator) -> Tensor:
        """A position in `operators` for each recipe."""
        return self._operator_at(uniform(generator, len(recipes)))

    def operator_weights(self) -> Tensor:
        """Each operator's probability under the options."""
        chosen = self.options.operators or tuple(self.operators)
        if unknown := [name for name in chosen if name not in self.operators]:
            raise MutatorError(f"There is no operator {unknown[0]!r}. Choose from: {', '.join(self.operators)}.")
        weights = torch.tensor([weight * (name in chosen) for name, weight in self.operators.items()])
        if not weights.any():
            raise MutatorError("None of the chosen operators can change these inputs. Choose others.")
        return (weights / weights.sum()).to(self.device)

    def operators_in_use(self) -> list[str]:
        return [name for name, weight in zip(self.operators, self.operator_weights(), strict=True) if weight]

    def remarks(self) -> list[str]:
        """What `check` should say of the budget, beyond its options."""
        return []

    def _operator_at(self, quantiles: Tensor) -> Tensor:
        if not hasattr(self, "_cumulative"):
            cumulative = self.operator_weights().cumsum(0)
            # Rounding must not leave room for an operator that is switched off.
            self._cumulative = cumulative.masked_fill(cumulative == cumulative[-1], torch.inf)
        return torch.searchsorted(self._cumulative, quantiles, right=True)

    def refine(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        """Like `apply`, but a small step from where each recipe is: what a climbing search needs near a boundary."""
        return self.apply(recipes, operators, generator)

    def push(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        """Like `apply`, but favouring the ends of each range, where most faults are."""
        return self.apply(recipes, operators, generator)

    def borrow(self, recipes: Recipes, donors: Recipes, generator: torch.Generator) -> Recipes:
        """Each recipe with something from its donor, which may have another original."""
        return self.mutate(recipes, generator)

    def uses(self, recipes: Recipes, operators: tuple[str, ...]) -> Tensor:
        """Which recipes use any of `operators`. It is only asked about `chosen` and `competing`."""
        return torch.zeros_like(recipes.origins, dtype=torch.bool)

    def is_beyond_radius(self, recipes: Recipes) -> Tensor | None:
        """Which mutants have gone too far to inherit their original's label. Most kinds make none that do."""
        return None

    def parts(self) -> list[Part]:
        """What shrinking may remove from a recipe, or scale down. Without any, it can only try other recipes."""
        return []

    @cached_property
    def is_continuous(self) -> Tensor:
        return torch.tensor([part.is_continuous for part in self.parts()], dtype=torch.bool, device=self.device)

    def parts_in(self, recipes: Recipes) -> Tensor:
        """Which parts each recipe has, `[B, parts]`."""
        sizes = recipes.parameters.new_zeros(len(recipes), len(self.is_continuous) + 1)
        return sizes.index_add_(1, self._part_of, recipes.parameters.abs())[:, :-1] > 0

    def scaled(self, recipes: Recipes, factors: Tensor) -> Recipes:
        """Each part times its factor, `[B, parts]`: 0 or 1, or for a continuous part anything between."""
        return Recipes(recipes.origins, recipes.parameters * pad(factors, (0, 1), value=1)[:, self._part_of])

    @cached_property
    def _part_of(self) -> Tensor:
        parts = self.parts()
        numbers = torch.full((self.width,), len(parts), device=self.device)
        for number, part in enumerate(parts):
            numbers[list(part.columns)] = number
        return numbers

    def groups(self, recipes: Recipes) -> list[Tensor]:
        """Which rows can be rendered together."""
        return [torch.arange(len(recipes), device=self.device)]

    @abstractmethod
    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        """Each recipe after its operator, with random settings, and within budget."""

    @abstractmethod
    def render(self, recipes: Recipes) -> Batch:
        """The quantised mutants of one group, made from their originals."""

    @abstractmethod
    def distance(self, recipes: Recipes) -> Tensor:
        """How far each recipe goes, `[B]`: the sum of its operators' shares of their ranges."""

    @abstractmethod
    def describe(self, recipes: Recipes) -> list[Description]:
        """Each recipe's operators and their settings, as JSON values."""


class Steerable(Mutator):
    """A mutator that a gradient can steer. A change is a float `[B, width]` to add to the flattened original."""

    units: Tensor | float = 1.0
    """How much the model's input moves for a change of 1."""

    def sizes(self, origins: Tensor) -> Tensor:
        """How many of a change's values each original has; the rest are padding."""
        return torch.full_like(origins, self.width)

    @property
    @abstractmethod
    def reach(self) -> float:
        """How far FGSM moves each value."""

    @abstractmethod
    def confine(self, origins: Tensor, changes: Tensor) -> Tensor:
        """The changes, pulled inside the budget."""

    @abstractmethod
    def recipes(self, origins: Tensor, changes: Tensor) -> Recipes:
        """The quantised mutants nearest to confined `changes`, and within budget."""

    @abstractmethod
    def random_changes(self, origins: Tensor, generator: torch.Generator) -> Tensor:
        """About as large as the budget."""


def split_by_key(keys: Tensor) -> list[Tensor]:
    """The rows of each distinct key, keeping their order."""
    ordered, rows = keys.sort(stable=True)
    return list(rows.split(ordered.unique_consecutive(return_counts=True)[1].tolist()))
