"""The rules for which tests are worth storing.

The head applies them to the truth, and each worker to its own copy, so that it sends only what may pass.
"""

import math
import statistics
from bisect import insort
from typing import Literal, NamedTuple

from msgspec import Struct

from fuzzer.store.records import Manifest, Test

# A failure displaces another only if it is clearly smaller: each one costs a run of its own to confirm.
_CLEARLY_SMALLER = 0.9

Fault = tuple[int, int]


class Notice(Struct, array_like=True):
    """The part of a stored test that a ledger and a queue need."""

    origin: int
    outcome: int | None
    parameters: bytes
    is_chosen: bool
    distance: float
    digest: bytes
    delta: dict[str, list[int]]
    change: float | None
    shrunk_from: float | None

    @classmethod
    def of(cls, test: Test) -> "Notice":
        return cls(*(getattr(test, name) for name in cls.__struct_fields__))


class _Kept(NamedTuple):
    """In order of merit: what could happen by itself comes first."""

    is_chosen: bool
    distance: float
    digest: bytes
    change: float | None


class Ledger:
    def __init__(self, manifest: Manifest, guides_only: bool = False) -> None:
        """A worker follows the guides only. The head may refuse its tests, and then lacks their other features."""
        names = manifest.config["guide"] if guides_only else manifest.weights
        self._weights: dict[str, list[float]] = {name: manifest.weights[name].numpy().tolist() for name in names}
        self._totals = {name: math.fsum(weights) for name, weights in self._weights.items()}
        self._reached = dict.fromkeys(self._weights, 0.0)
        self._covered: dict[str, set[int]] = {name: set() for name in self._weights}
        self._failed_at: dict[str, set[int]] = {name: set() for name in manifest.config["guide"]}
        keep: int | Literal["all"] = manifest.config["keep"]
        self._keep = math.inf if keep == "all" else keep
        self._smallest: dict[Fault, list[_Kept]] = {}
        self._digests: set[tuple[int, bytes]] = set()
        self._broken: set[int] = set()
        self._errors: set[Fault] = set()
        self._natural: set[Fault] = set()

    @property
    def faults(self) -> int:
        return len(self._smallest)

    @property
    def natural_faults(self) -> int:
        return len(self._natural)

    @property
    def error_faults(self) -> int:
        return len(self._errors)

    @property
    def seeds_broken(self) -> int:
        return len(self._broken)

    def best_failures(self) -> list[tuple[int, bytes]]:
        """The origin and digest of each fault's."""
        return [(origin, kept[0].digest) for (origin, _), kept in self._smallest.items()]

    def median_change(self) -> float | None:
        changes = [kept[0].change for kept in self._smallest.values() if kept[0].change is not None]
        return statistics.median(changes) if changes else None

    def coverage(self) -> dict[str, float]:
        # Rounded, so that the order of summing leaves no mark.
        return {name: round(self._reached[name] / (total or 1), 9) for name, total in self._totals.items()}

    def is_small_enough(self, fault: Fault, is_chosen: bool, distance: float) -> bool:
        kept = self._smallest.get(fault, [])
        return len(kept) < self._keep or (is_chosen, distance) < (
            kept[-1].is_chosen,
            _CLEARLY_SMALLER * kept[-1].distance,
        )

    def admits(self, test: Test) -> bool:
        """Whether to store the test. Cuts its delta down to what the queue still lacks, and marks a novel one."""
        delta = {name: set(test.delta.get(name, ())) - covered for name, covered in self._covered.items()}
        cut = test.delta | {name: sorted(features) for name, features in delta.items()}
        test.delta = {name: features for name, features in cut.items() if features}
        if test.outcome is None:
            return any(self._has_weight(name, delta[name]) for name in self._failed_at)
        if (test.origin, test.digest) in self._digests:
            return False
        test.is_novel = any(self._has_weight(name, delta[name] - known) for name, known in self._failed_at.items())
        return (
            test.is_novel
            or test.shrunk_from is not None
            or self.is_small_enough((test.origin, test.outcome), test.is_chosen, test.distance)
        )

    def record(self, test: Test | Notice) -> bytes | None:
        """Takes note of a stored test. Returns the digest of a failure that is no longer among the smallest."""
        if test.outcome is None:
            for name, covered in self._covered.items():
                fresh = set(test.delta.get(name, ())) - covered
                covered |= fresh
                self._reached[name] += sum(map(self._weights[name].__getitem__, fresh))
            return None
        for name, known in self._failed_at.items():
            known.update(test.delta.get(name, ()))
        if (test.origin, test.digest) in self._digests:
            return None
        self._digests.add((test.origin, test.digest))
        self._broken.add(test.origin)
        kept = self._smallest.setdefault((test.origin, test.outcome), [])
        if test.outcome < 0:
            self._errors.add((test.origin, test.outcome))
        if not test.is_chosen:
            self._natural.add((test.origin, test.outcome))
        insort(kept, _Kept(test.is_chosen, test.distance, test.digest, test.change))
        return kept.pop().digest if len(kept) > self._keep else None

    def _has_weight(self, criterion: str, features: set[int]) -> bool:
        return any(map(self._weights[criterion].__getitem__, features))
