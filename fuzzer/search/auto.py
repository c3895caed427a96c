"""The default search: it climbs toward each fault that is yet to be found, and explores for coverage."""

from typing import NamedTuple

import torch
from torch import Tensor

from fuzzer.engine.pace import power_of_two
from fuzzer.search.moves import Moves
from fuzzer.search.pursuits import Pursuits
from fuzzer.search.repeats import Repeats
from fuzzer.search.search import Arena, Evaluate, Search
from fuzzer.store.records import Lead
from mutators import Recipes
from mutators.recipes import integers, rows_where, weighted_choice

# Climbing needs many rounds more than it needs large ones, so batches grow slowly beyond the workers' share of this.
_QUICK_BATCH, _ROUNDS_PER_DOUBLING = 1024, 32
# A pursuit gets no more mutants than this in one round; the rest of its share goes to exploring.
_MOST_PER_PURSUIT = 32
# Repeats are dropped, unless they are too few to pay for a batch of an odd size, or so many that little else is left.
_FEWEST_REPEATS, _MOST_REPEATS = 0.15, 0.75


class _Climb(NamedTuple):
    pursuits: Pursuits
    share: float
    shunned: tuple[str, ...]


class AutoSearch(Search):
    """It needs no gradients, so it serves every input kind and oracle."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        mutator = self.mutator
        used = set(mutator.operators_in_use())
        if used & set(mutator.chosen) and used - set(mutator.chosen):
            # Chosen values reach most faults, but users care most about those that could happen by themselves.
            self._climbs = [
                _Climb(Pursuits(arena, is_natural=False), 0.5, mutator.competing),
                _Climb(Pursuits(arena, is_natural=True), 0.15, mutator.chosen),
            ]
        else:
            self._climbs = [_Climb(Pursuits(arena, is_natural=False), 0.85, ())]
        # Each climb is a purpose, and exploring is the last one.
        self._moves = Moves(mutator, self.generator, [*(climb.shunned for climb in self._climbs), ()])
        self._tries = self._finds = torch.empty(0, device=mutator.device)
        self._repeats = Repeats(mutator.device)
        self._evaluated = 0

    def step(self, queue: Recipes, evaluate: Evaluate, size: int) -> None:
        quick = max(_QUICK_BATCH // self.arena.share[1], _QUICK_BATCH // 4)
        size = min(size, max(quick, power_of_two(self._evaluated / _ROUNDS_PER_DOUBLING)))
        self._evaluated += size
        places, parents, donors = [], [], []
        for pursuits, share, _ in self._climbs:
            promise = pursuits.promise()
            places.append(
                self._pick(promise, min(round(share * size), _MOST_PER_PURSUIT * int(promise.count_nonzero())))
            )
            parents.append(pursuits.best[places[-1]])
            donors.append(pursuits.best[pursuits.donors(places[-1])])
        places.append(self._pick(self._promise_of(queue), size - sum(map(len, places))))
        parents.append(queue[places[-1]])
        donors.append(queue[integers(self.generator, len(queue), len(places[-1]))])

        purposes = torch.cat([torch.full_like(picked, purpose) for purpose, picked in enumerate(places)])
        drawn = [self._moves.draw(purpose, len(picked)) for purpose, picked in enumerate(places)]
        moves, order = torch.cat(drawn).sort(stable=True)
        mutants = self._moves.make(Recipes.concatenate(parents)[order], Recipes.concatenate(donors)[order], moves)
        purposes, picked = purposes.take(order), torch.cat(places).take(order)
        fresh = self._without_repeats(mutants, purposes, picked)
        evaluation = evaluate(mutants if fresh is None else mutants[fresh])

        run = evaluation.rows if fresh is None else fresh.take(evaluation.rows)
        mutants, moves, purposes, picked = mutants[run], moves.take(run), purposes.take(run), picked.take(run)
        gains = evaluation.queued.float()
        rows = rows_where(purposes == len(self._climbs))
        self._tries.index_add_(0, picked.take(rows), gains.new_ones(len(rows)))
        self._finds.index_add_(0, picked.take(rows), gains.take(rows))
        has_answer = evaluation.verdict.outcome >= 0
        for purpose, (pursuits, _, shunned) in enumerate(self._climbs):
            counts = has_answer & ~self.mutator.uses(mutants, shunned) if shunned else has_answer
            rows = rows_where(purposes == purpose)
            gains[rows] = pursuits.record(mutants, evaluation.outputs, counts, picked.take(rows), rows)
        self._moves.credit(purposes, moves, gains)

    def new_leads(self) -> list[Lead]:
        return [lead for climb in self._climbs for lead in climb.pursuits.new_leads()]

    def _without_repeats(self, mutants: Recipes, purposes: Tensor, places: Tensor) -> Tensor | None:
        """The rows to run, if not all. A pursuit that draws repeats is running out of ideas, and loses promise."""
        is_repeat = self._repeats.among(mutants)
        if not _FEWEST_REPEATS < float(is_repeat.float().mean()) < _MOST_REPEATS:
            return None
        for purpose, climb in enumerate(self._climbs):
            wasted = places[is_repeat & (purposes == purpose)]
            climb.pursuits.spend(wasted, torch.zeros_like(wasted, dtype=torch.float32))
        return rows_where(~is_repeat)

    def _promise_of(self, queue: Recipes) -> Tensor:
        """Fresh entries first, and those whose mutants have added coverage."""
        fresh = self._tries.new_zeros(len(queue) - len(self._tries))
        self._tries, self._finds = torch.cat([self._tries, fresh]), torch.cat([self._finds, fresh])
        return ((self._finds + 0.7) / (self._tries + 2)).square()

    def _pick(self, promise: Tensor, count: int) -> Tensor:
        litter = self.mutator.litter
        return weighted_choice(promise, -(-count // litter), self.generator).repeat_interleave(litter)[:count]
