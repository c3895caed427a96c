"""Makes many faults' failures smaller at once, by small named passes over their recipes."""

from collections.abc import Callable
from itertools import chain, cycle

import torch
from torch import Tensor

from fuzzer.oracles import Verdict
from mutators import Mutator, Recipes
from mutators.recipes import integers, rows_where

Trial = tuple[Tensor, Recipes]
"""Candidates, each with the number of the fault that it is for."""

_SCALES = (0.3, 0.6, 0.85, 0.96)
_VARIANTS = 8
# Of two equally small failures, the one with fewer operators is better; and any natural one beats chosen values.
_PART_COST, _CHOSEN_COST = 0.01, 1e3
# A failure this close to the boundary, as a share of its original's margin, might not repeat on another machine.
_LEAST_DEPTH = 2e-3
_KEPT_FOR_THE_END = 0.15


class Shrinker:
    """Each fault has its smallest failure so far, and a current one that may grow in order to shrink further."""

    def __init__(
        self,
        mutator: Mutator,
        judge: Callable[[Recipes], Verdict],
        generator: torch.Generator,
        failures: Recipes,
        outcomes: Tensor,
        margins: Tensor,
    ) -> None:
        """`margins` are those of the failures' originals."""
        self._mutator, self._judge, self._generator = mutator, judge, generator
        self._outcomes, self._margins = outcomes, margins.float().clamp(min=0)
        self._everyone = torch.arange(len(failures), device=mutator.device)
        self.best, self._current = failures[self._everyone], failures[self._everyone]
        self._best_costs = self._costs(failures)
        self._current_costs, self._depths = self._best_costs.clone(), torch.zeros_like(self._margins)
        self._left = 0

    def run(self, executions: int) -> None:
        self._left = executions
        tidy = (self._drop_parts, self._scale_parts)
        passes = chain((self._keep_one_part, *tidy, *tidy), cycle((self._vary, self._vary, self._vary, *tidy)))
        for number, shrink in enumerate(passes):
            if self._left <= _KEPT_FOR_THE_END * executions and number > 2:
                break
            shrink()
        self._current, self._current_costs = self.best[self._everyone], self._best_costs.clone()
        while self._left:
            before = self._best_costs.clone()
            for shrink in tidy:
                shrink()
            if torch.equal(before, self._best_costs):
                return

    def _keep_one_part(self) -> None:
        """Each continuous part by itself, and all of them without the discrete ones."""
        used, is_continuous = self._mutator.parts_in(self._current), self._mutator.is_continuous
        faults, parts = (used & is_continuous & (used.sum(1, keepdim=True) > 1)).nonzero().T
        mixed = rows_where((used & is_continuous).any(1) & (used & ~is_continuous).any(1))
        factors = torch.cat([self._one_hot(parts), is_continuous.float().expand(len(mixed), -1)])
        self._try_smaller(torch.cat([faults, mixed]), factors)

    def _drop_parts(self) -> None:
        """Each part by itself; then more and more of those that were not missed, the least missed first."""
        start, used = self._current[self._everyone], self._mutator.parts_in(self._current)
        faults, parts = used.nonzero().T
        faults, parts = faults[: self._left], parts[: self._left]
        depths = self._try_smaller(faults, 1 - self._one_hot(parts))
        table = torch.zeros_like(used, dtype=torch.float32).index_put_((faults, parts), depths)
        ranks, spare = table.argsort(dim=1, descending=True, stable=True).argsort(1), table.count_nonzero(1)
        counts = torch.arange(used.shape[1] + 1, device=used.device)
        is_tried = (counts > 1) & (counts <= spare[:, None])
        faults, counts = (is_tried & ((counts < 5) | (counts % 3 == 0) | (counts == spare[:, None]))).nonzero().T
        self._try_smaller(faults, (ranks[faults] >= counts[:, None]).float(), start)

    def _scale_parts(self) -> None:
        """All continuous parts together, and then each."""
        is_continuous, scales = self._mutator.is_continuous, torch.tensor(_SCALES, device=self._mutator.device)
        for is_together in (True, False):
            used = self._mutator.parts_in(self._current) & is_continuous
            faults, parts = used.nonzero().T
            faults = rows_where(used.sum(1) > 1) if is_together else faults
            chosen = used[faults].float() if is_together else self._one_hot(parts)
            factors = 1 - chosen[:, None] * (1 - scales[:, None])
            self._try_smaller(faults.repeat_interleave(len(scales)), factors.flatten(0, 1))

    def _vary(self) -> None:
        """Takes a nearby failure that goes further past the boundary for its size, which leaves room to shrink."""
        mutator, faults = self._mutator, self._everyone.repeat(_VARIANTS)[: self._left]
        parents = self._current[faults]
        weights = mutator.operator_weights()
        chosen = weights.new_tensor([name in mutator.chosen for name in mutator.operators])
        has_chosen = mutator.uses(parents, mutator.chosen)[:, None]
        chances = weights * torch.where(has_chosen, 1 + 2 * len(weights) * chosen, 1 - chosen)
        operators = torch.multinomial(chances + 1e-12 * weights, 1, generator=self._generator)[:, 0]
        variants = mutator.refine(parents, operators, self._generator)
        is_jump = integers(self._generator, 8, len(faults)) == 0
        jumps = mutator.apply(parents, operators, self._generator)
        variants = Recipes(variants.origins, torch.where(is_jump[:, None], jumps.parameters, variants.parameters))
        depths, costs = self._try((faults, variants))

        def worth(faults: Tensor, depths: Tensor, costs: Tensor) -> Tensor:
            """About what it would cost if it were scaled back to the boundary."""
            margins = self._margins[faults] + 1e-9
            natural = costs % _CHOSEN_COST
            return costs - natural + natural * margins / (margins + depths)

        self._adopt(
            (faults, variants),
            depths,
            costs,
            worth(faults, depths, costs),
            worth(self._everyone, self._depths, self._current_costs),
        )

    def _try_smaller(self, faults: Tensor, factors: Tensor, start: Recipes | None = None) -> Tensor:
        faults, factors = faults[: self._left], factors[: self._left]
        trial = faults, self._mutator.scaled((start or self._current)[faults], factors)
        depths, costs = self._try(trial)
        # Among equals, the deeper failure has more left to give.
        self._adopt(trial, depths, costs, costs - 1e-3 * depths.tanh(), self._current_costs - 1e-3)
        return depths

    def _try(self, trial: Trial) -> tuple[Tensor, Tensor]:
        """Each candidate's depth past the boundary and its cost; 0 and infinity if it does not show its fault."""
        faults, recipes = trial
        if not len(faults):
            return self._depths[:0], self._best_costs[:0]
        self._left -= len(faults)
        failed, margins, outcomes = self._judge(recipes)
        depths = (-margins.float()).clamp_(0, 1e6)
        shows = failed & (outcomes == self._outcomes[faults]) & (depths > _LEAST_DEPTH * self._margins[faults])
        costs = self._costs(recipes).masked_fill_(~shows, torch.inf)
        improved, rows = _winners(faults, costs, self._best_costs)
        self.best.parameters[improved], self._best_costs[improved] = recipes.parameters[rows], costs[rows]
        return depths * shows, costs

    def _adopt(self, trial: Trial, depths: Tensor, costs: Tensor, scores: Tensor, to_beat: Tensor) -> None:
        improved, rows = _winners(trial[0], scores.nan_to_num(torch.inf, torch.inf), to_beat)
        self._current.parameters[improved] = trial[1].parameters[rows]
        self._current_costs[improved], self._depths[improved] = costs[rows], depths[rows]

    def _costs(self, recipes: Recipes) -> Tensor:
        mutator = self._mutator
        parts = (mutator.parts_in(recipes) & mutator.is_continuous).sum(1)
        return (
            mutator.distance(recipes).double()
            + _PART_COST * parts
            + _CHOSEN_COST * mutator.uses(recipes, mutator.chosen)
        )

    def _one_hot(self, parts: Tensor) -> Tensor:
        return (parts[:, None] == torch.arange(len(self._mutator.is_continuous), device=parts.device)).float()


def _winners(faults: Tensor, scores: Tensor, to_beat: Tensor) -> tuple[Tensor, Tensor]:
    """The faults that have a candidate with a lower score, and the row of each one's lowest."""
    lowest = to_beat.scatter_reduce(0, faults, scores, "amin")
    rows = rows_where((scores == lowest[faults]) & (scores < to_beat[faults]))
    winners = torch.full_like(to_beat, -1, dtype=torch.int64).scatter_reduce_(0, faults[rows], rows, "amax")
    improved = rows_where(winners >= 0)
    return improved, winners[improved]
