"""For each fault that is yet to be found, the mutant that has come closest to it."""

import numpy as np
import torch
from torch import Tensor

from fuzzer.model.calling import Outputs
from fuzzer.search.search import Arena
from fuzzer.store.records import Lead
from mutators import Recipes
from mutators.recipes import rows_where

# An original pursues this many outcomes at once. When one is found, the next nearest takes its place.
_AIMS_AT_ONCE = 12
_MOST_AIMS = 128
# A pursuit's pace is its margin's fall per mutant, over about its last twenty, in units of the typical first margin.
_MEMORY, _FIRST_PACE, _LEAST_PACE = 0.95, 0.2, 0.015
# Beyond this, a pursuit would get many mutants in one round where the first few will do.
_MOST_PROMISE = 0.3
# One that has run out of ideas must give way to those that are farther off, however near it is.
_PATIENCE, _WEARINESS = 300, 4


class Pursuits:
    """A table of originals by aims. Every mutant is measured against all of its original's aims."""

    def __init__(self, arena: Arena, is_natural: bool) -> None:
        """If `is_natural`, only mutants and failures without chosen values count."""
        self._arena, self._is_natural = arena, is_natural
        mutator, oracle = arena.mutator, arena.oracle
        self._everyone = torch.arange(len(mutator.originals), device=mutator.device)
        self._ranking = oracle.aims(arena.outputs, self._everyone, _MOST_AIMS)
        self._starts = oracle.margins(arena.outputs, self._everyone, self._ranking).float()
        self._width = min(self._ranking.shape[1], _AIMS_AT_ONCE)
        self._aims = self._ranking[:, : self._width].clone()
        self._margins = self._starts[:, : self._width].flatten().clone()
        self._scale = float(self._margins.median().clamp(min=0)) or 1.0
        self.best = mutator.unchanged(self._everyone.repeat_interleave(self._width))
        self._is_open, self._has_moved = torch.ones_like(self._margins), torch.zeros_like(self._margins)
        self._tries, self._gains = torch.zeros(2, len(self._margins), device=mutator.device)
        self._idle = torch.zeros_like(self._margins)
        """The mutants since each last came nearer."""
        self._by_aim: tuple[Tensor, Tensor] | None = None
        self._found: dict[int, set[int]] = {}
        self._known = 0
        self._leads = {(lead.origin, lead.outcome): lead for lead in arena.leads if lead.is_natural == is_natural}
        for place, aim in enumerate(self._aims.flatten().tolist() if self._leads else ()):
            self._take_up_lead(place, aim)

    def promise(self) -> Tensor:
        """For each pursuit, its share of the effort. It rises steeply with its recent pace over the way left."""
        self._close_found()
        pace = (self._gains + _FIRST_PACE * self._scale) / (self._tries + 1) + _LEAST_PACE * self._scale
        promise = (pace / (self._margins + 0.05 * self._scale)).clamp_(max=_MOST_PROMISE) ** 4 * self._is_open
        promise /= (1 + self._idle / _PATIENCE) ** _WEARINESS
        worker, workers = self._arena.share
        # Workers divide the originals, so that no two climb the same slope.
        if 1 < workers <= len(self._everyone) // 2:
            promise *= self.best.origins % workers == worker
        return promise

    def donors(self, places: Tensor) -> Tensor:
        """For each pursuit, the more successful of two others that have or had the same aim."""
        aims = self._aims.flatten()
        ordered, order = self._by_aim = self._by_aim or aims.sort(stable=True)
        wanted = aims.index_select(0, places)
        first, last = torch.searchsorted(ordered, wanted), torch.searchsorted(ordered, wanted, right=True)
        draws = torch.rand(2, len(places), generator=self._arena.generator, device=places.device)
        one, other = order[first + (draws * (last - first)).long()]
        progress = self._starts[:, : self._width].flatten() - self._margins
        return torch.where(progress[one] > progress[other], one, other)

    def record(self, mutants: Recipes, outputs: Outputs, counts: Tensor, places: Tensor, rows: Tensor) -> Tensor:
        """Keeps each mutant, of those that `counts`, which comes closest to an aim.

        The mutants in `rows` were made for `places`. Returns how much nearer each of those came, relatively.
        """
        origins = mutants.origins
        margins = self._arena.oracle.margins(outputs, origins, self._aims.index_select(0, origins)).float()
        margins = margins.nan_to_num_(torch.inf, torch.inf).masked_fill_(~counts[:, None], torch.inf)
        before = self._margins.index_select(0, places)
        gains = (before - margins[rows, places % self._width]).clamp_(min=0)

        current = self._margins.view(-1, self._width).index_select(0, origins)
        better, columns = (margins < current).nonzero().T
        better_places, values = origins[better] * self._width + columns, margins[better, columns]
        self._margins.scatter_reduce_(0, better_places, values, "amin")
        # Of equally good mutants the last is kept, on every device.
        winners = torch.full_like(self.best.origins, -1)
        winners.scatter_reduce_(0, better_places, better.masked_fill(values > self._margins[better_places], -1), "amax")
        moved = rows_where(winners >= 0)
        self.best.parameters[moved] = mutants.parameters[winners[moved]]
        self._has_moved[moved], self._idle[moved] = 1, 0

        self.spend(places, gains)
        return gains / (before + 0.2 * self._scale)

    def spend(self, places: Tensor, gains: Tensor) -> None:
        """Counts one mutant for each of `places`, which brought its margin down by that much."""
        tried = torch.zeros_like(self._tries).index_add_(0, places, torch.ones_like(gains))
        self._idle += tried
        fading = _MEMORY**tried
        self._tries.mul_(fading).add_((1 - fading) / (1 - _MEMORY))
        self._gains.mul_(fading).index_add_(
            0, places, gains * ((1 - fading) / (1 - _MEMORY) / tried.clamp(min=1))[places]
        )

    def new_leads(self) -> list[Lead]:
        moved = rows_where(self._has_moved * self._is_open * (self.promise() > 0))
        self._has_moved.zero_()
        recipes = self.best[moved]
        columns = (recipes.origins.tolist(), self._aims.flatten()[moved].tolist(), self._margins[moved].tolist())
        rows = zip(*columns, recipes.parameters.cpu().numpy().astype("<f4"), strict=True)
        return [Lead(origin, aim, self._is_natural, margin, row.tobytes()) for origin, aim, margin, row in rows]

    def _close_found(self) -> None:
        """Ends the pursuits whose faults any worker has stored."""
        fresh, self._known = self._arena.solved[self._known :], len(self._arena.solved)
        origins = set()
        for origin, outcome, is_chosen in fresh:
            if not (is_chosen and self._is_natural) and outcome not in self._found.setdefault(origin, set()):
                self._found[origin].add(outcome)
                origins.add(origin)
        if not origins:
            return
        changed = sorted(origins)
        closed = []
        for origin, aims, ranking in zip(
            changed, self._aims[changed].tolist(), self._ranking[changed].tolist(), strict=True
        ):
            found = self._found[origin]
            waiting = (rank for rank, aim in enumerate(ranking) if aim not in found and aim not in aims)
            for column in (column for column, aim in enumerate(aims) if aim in found):
                place, rank = origin * self._width + column, next(waiting, None)
                if rank is None:
                    closed.append(place)
                else:
                    self._aims[origin, column], self._margins[place] = ranking[rank], self._starts[origin, rank]
                    self.best.parameters[place] = self._tries[place] = self._gains[place] = self._idle[place] = 0
                    self._take_up_lead(place, ranking[rank])
                    self._by_aim = None
        self._is_open[closed] = 0

    def _take_up_lead(self, place: int, aim: int) -> None:
        if lead := self._leads.get((place // self._width, aim)):
            self._margins[place] = lead.margin
            self.best.parameters[place] = torch.tensor(np.frombuffer(lead.parameters, "<f4"))
