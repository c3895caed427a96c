"""Which faults to shrink at the end of a run, and how many executions each may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from fuzzer.engine.ledger import Notice
from fuzzer.engine.pace import Pace

# Below this it is better to shrink fewer faults; above it there is little left to gain.
_FEWEST_PER_FAULT, _MOST_PER_FAULT = 24, 2000
# A short run may take a larger share, or a few thousand executions, if that is under a second of a CPU's time.
_SHORT_WORK, _SHORT_SHARE, _FEW_THOUSAND = 1e11, 0.25, 4000


def usual_allowance(executions: int, share: float, work: int) -> int:
    """For a run of that many executions."""
    short = min(_SHORT_WORK / work, max(_SHORT_SHARE * executions, _FEW_THOUSAND))
    return int(max(share * executions, short)) if share else 0


@dataclass
class ShrinkPlan:
    failures: list[Notice]
    each: int

    @classmethod
    def of(cls, failures: Sequence[Notice], executions: int) -> "ShrinkPlan":
        """If not all can be afforded, those come first that a report shows first."""
        ranked = sorted(failures, key=lambda failure: (failure.is_chosen, failure.distance))
        chosen = ranked[: executions // _FEWEST_PER_FAULT]
        return cls(chosen, min(executions // max(len(chosen), 1), _MOST_PER_FAULT))

    def take(self, pace: Pace, workers: int) -> list[Notice]:
        """One job's worth."""
        count = max(min(pace.job // max(self.each, 1), -(-len(self.failures) // workers)), 1)
        taken, self.failures = self.failures[:count], self.failures[count:]
        return taken
