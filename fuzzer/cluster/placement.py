"""How many workers to start, and what each one gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fuzzer.config import Limits
from fuzzer.errors import UserError

# Python, torch and a worker's batches, beside the model and the seeds.
_WORKER_BYTES = 2**30


@dataclass(frozen=True)
class Needs:
    """One worker's."""

    payload: int
    """The bytes of its weights and seeds."""
    threads: int = 1


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)

    @classmethod
    def of(cls, limits: Limits, totals: Mapping[str, float], nodes: int, needs: Needs) -> "Placement":
        """From a cluster's totals."""
        wanted, device = limits.workers, limits.device
        cpus, gpus, memory = (totals.get(name, 0) for name in ("CPU", "GPU", "memory"))
        if device == "cuda" and not gpus:
            raise UserError("'device: cuda' was asked for, but Ray sees no GPU. Use 'device: auto'.")
        if gpus and device != "cpu":
            workers = wanted or int(gpus)
            return cls(workers, min(_share(cpus, workers), 1), min(_share(gpus, workers), 1))
        # Separate processes beat one with many threads: none waits for another's Python.
        workers = wanted or max(min(int(cpus) // needs.threads, int(memory // (_WORKER_BYTES + 2 * needs.payload))), 1)
        # On several nodes, a larger share of the total might not fit on any one of them.
        return cls(workers, _share(cpus, workers) if nodes == 1 else min(_share(cpus, workers), needs.threads), 0)


def _share(total: float, workers: int) -> float:
    """Whole units, or an equal fraction of one, rounded down to what Ray can count."""
    if total >= workers:
        return total // workers
    return math.floor(1e4 * min(total, 1) / math.ceil(workers / max(total, 1))) / 1e4
