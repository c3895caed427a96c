"""What a report says, worked out in one pass over the store."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fuzzer.gate.marks import fault_name
from fuzzer.measures import DISTANCE_EDGES, change, difference
from fuzzer.reporting.likeness import fsim, hash_similarity
from fuzzer.reporting.words import answer_in_words, operator_in_words
from fuzzer.store.campaign import Reader
from fuzzer.store.records import Figures, Test, unpack

# A campaign has levelled off if its last fifth found under a fiftieth of its faults.
_LATE, _FEW = 0.2, 0.02
_MOST_MEASURED, _MOST_VALUES_MEASURED, _MOST_VALUES_FOR_FSIM = 2000, 1e8, 8e6
_MOST_CLASSES = 16


@dataclass
class Fault:
    name: str
    number: int
    """Its best failure's."""
    test: Test
    stored: int = 1

    @property
    def rank(self) -> tuple[bool, float]:
        return self.test.is_chosen, self.test.distance


class Share(NamedTuple):
    name: str
    part: int
    whole: int
    more: int
    """For an operator, the faults that need no other; for a class, its faults."""


class Digest:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.manifest, self.status = reader, reader.manifest(), reader.status()
        self.mutants = max(self.status.executions - reader.counters().backward, 1)
        self.classes: list[str] | None = self.manifest.config["classes"]
        self.history: list[Figures] = reader.figures_over_time()
        self.originals = reader.originals()
        self.covered_states: set[int] = set()
        self.hits: dict[str, Counter[int]] = defaultdict(Counter)
        """By per-step criterion, how many stored tests meet each step's condition."""
        for _, test in reader.tests("queue"):
            self.covered_states.update(test.delta.get("bscov", ()))
            self._count_hits(test)
        faults: dict[tuple[int, int | None], Fault] = {}
        for number, test in reader.tests("failures"):
            self._count_hits(test)
            fault = Fault(fault_name(self.manifest.seeds[test.origin].position, test.outcome), number, test)
            if known := faults.get((test.origin, test.outcome)):
                fault = min(known, fault, key=lambda each: each.rank)
                fault.stored = known.stored + 1
            faults[test.origin, test.outcome] = fault
        self.faults = sorted(faults.values(), key=lambda fault: fault.rank)

    @cached_property
    def late_faults(self) -> int:
        executions, faults = [point.executions for point in self.history], [point.faults for point in self.history]
        return self.status.faults - round(np.interp((1 - _LATE) * self.status.executions, executions, faults))

    @property
    def has_levelled_off(self) -> bool:
        return self.late_faults <= _FEW * self.status.faults

    @cached_property
    def operators(self) -> list[Share]:
        """By the faults whose smallest failure has each."""
        used = Counter(name for fault in self.faults for name in fault.test.recipe)
        alone = Counter(name for fault in self.faults if len(fault.test.recipe) == 1 for name in fault.test.recipe)
        return [Share(operator_in_words(name), n, len(self.faults), alone[name]) for name, n in used.most_common()]

    @cached_property
    def weak_classes(self) -> list[Share]:
        """By their faults for each original."""
        if self.manifest.config["oracle"] != "classes":
            return []
        labels = [self.label(origin) for origin in range(len(self.manifest.seeds))]
        faults, seeds = Counter(labels[fault.test.origin] for fault in self.faults), Counter(labels)
        broken = Counter(labels[origin] for origin in {fault.test.origin for fault in self.faults})
        order = sorted(faults, key=lambda label: -faults[label] / seeds[label])
        return [Share(label, broken[label], seeds[label], faults[label]) for label in order]

    @cached_property
    def confusion(self) -> dict[str, Any] | None:
        """Faults by the original's class and the wrong one, for the classes with the most."""
        pairs: Counter[tuple[Any, Any]] = Counter(
            (self.manifest.seeds[fault.test.origin].label, fault.test.outcome)
            for fault in self.faults
            if self.weak_classes and (fault.test.outcome or 0) >= 0
        )
        if not pairs:
            return None
        totals = [Counter(pair[side] for pair in pairs.elements()) for side in (0, 1)]
        rows, columns = (sorted(label for label, _ in total.most_common(_MOST_CLASSES)) for total in totals)
        return {
            "columns": [answer_in_words(label, self.classes) for label in columns],
            "rows": [(answer_in_words(row, self.classes), [pairs[row, column] for column in columns]) for row in rows],
            "most": max(pairs.values()),
            "is_cut": max(map(len, totals)) > _MOST_CLASSES,
        }

    @cached_property
    def radius_curve(self) -> tuple[list[float], list[float]] | None:
        """The share of all mutants that failed within each distance."""
        counts = self.reader.counters().failures_by_distance
        # A campaign that an earlier release began has not counted all of its failures.
        if not any(counts) or sum(counts) < self.status.failures - self.status.shrunk:
            return None
        last = max(place for place, count in enumerate(counts) if count) + 1
        return [0.0, *DISTANCE_EDGES[:last]], [0.0, *np.cumsum(counts[:last]) / self.mutants]

    def measures(self) -> dict[str, str]:
        status, medium = self.status, self.manifest.form.medium
        rate = (status.failures - status.shrunk) / self.mutants
        found = {"Adversary rate": f"{rate:.2%} of the mutants failed"}
        if self.radius_curve is not None:
            radii, rates = self.radius_curve
            found["Area under the radius curve"] = (
                f"{np.trapezoid(rates, radii):.4g}, up to a distance of {radii[-1]:.3g}"
            )
        size = self.manifest.sizes.input_bytes / 4
        pairs = self._pairs(min(_MOST_MEASURED, _MOST_VALUES_MEASURED / size))
        if not pairs:
            return found
        of = f", the mean of {len(pairs):,} faults"
        if medium in ("text", "smiles"):
            return found | {"Relative edit distance": f"{fmean(change(*pair) for pair in pairs):.3g}{of}"}
        scale = {"audio": 32768, "tabular": 1}.get(medium, 255)
        found["L1 diversity"] = f"{fmean(float(np.abs(difference(*pair)).sum()) / scale for pair in pairs):.4g}{of}"
        found["Relative L2"] = f"{fmean(change(*pair) for pair in pairs):.3g}{of}"
        if medium in ("image", "video"):
            stills = [[image.reshape(-1, *image.shape[-3:])[0] for image in pair] for pair in pairs]
            found["Perceptual hash similarity"] = f"{fmean(hash_similarity(*pair) for pair in stills):.3f}{of}"
            some = stills[:: int(len(stills) * max(stills[0][0].size, 2e4) / _MOST_VALUES_FOR_FSIM) + 1]
            found["FSIM"] = f"{fmean(fsim(*pair) for pair in some):.3f}, the mean of {len(some):,} faults"
        return found

    def label(self, origin: int) -> str:
        return answer_in_words(self.manifest.seeds[origin].label, self.classes)

    def parting(self, test: Test) -> int | None:
        """The first step, from 1, at which a test is in another cell than its original."""
        path, original = test.path.numpy(), self.originals[test.origin].path.numpy()
        steps = min(len(path), len(original))
        apart = (path[:steps] != original[:steps]).any(1).nonzero()[0]
        return int(apart[0]) + 1 if len(apart) else steps + 1 if 0 < len(path) != len(original) else None

    def _pairs(self, most: float) -> list[tuple[Any, Any]]:
        """Originals and best failures, of faults taken evenly."""
        some = self.faults[:: int(len(self.faults) / max(most, 1)) + 1]
        return [(unpack(self.reader.input(f.test.origin)), unpack(self.reader.input(f.number))) for f in some]

    def _count_hits(self, test: Test) -> None:
        for name, steps in test.steps_met.items():
            self.hits[name].update(steps)
