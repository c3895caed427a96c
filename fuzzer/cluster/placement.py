"""How many workers to start, and what each one gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fuzzer.config import Limits
from fuzzer.errors import UserError

# Python, torch and a worker's batches, beside the model and the seeds.
_WORKER_BYTES = 2**30

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Needs:
    """One worker's."""

    payload: int
    """The bytes of its weights and seeds."""
    threads: int = 1


@dataclass(frozen=True)
class Supply:
    nodes: Sequence[Resources]
    """Those that are up."""
    most_gpus: float = 0
    """That an autoscaler may start."""
    most_cpus: float = 0
    is_shared: bool = False
    """Whether others may want the cluster too."""

    def total(self, name: str) -> float:
        return sum(node.get(name, 0) for node in self.nodes)


@dataclass(frozen=True)
class Placement:
    wanted: int | None
    """None for as many as there is room for, now and as nodes appear."""
    cpus: float
    gpus: float
    memory: float = 0

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)

    @classmethod
    def of(cls, limits: Limits, supply: Supply, needs: Needs) -> "Placement":
        wanted, cpus, gpus = limits.workers, supply.total("CPU"), max(supply.total("GPU"), supply.most_gpus)
        if not gpus and limits.device != "cpu" and (limits.device == "cuda" or limits.gpus_per_worker):
            asked = "'device: cuda'" if limits.device == "cuda" else "'gpus_per_worker'"
            raise UserError(
                f"{asked} was asked for, but Ray sees no GPU, and no autoscaler that can start one. "
                "Add a node with a GPU, or leave that out."
            )
        if gpus and limits.device != "cpu":
            share = limits.gpus_per_worker or min(_share(gpus, wanted or 1), 1)
            # A worker mostly waits for its GPU, so a node that is short of cores may not hold it back.
            scarcest = min((node.get("CPU", 0) / node["GPU"] for node in supply.nodes if node.get("GPU")), default=1)
            return cls(wanted, math.floor(1e4 * min(scarcest, 1) * share) / 1e4, share)
        memory = _WORKER_BYTES + 2 * needs.payload
        if supply.is_shared:
            largest = max(node.get("CPU", 0) for node in supply.nodes) or needs.threads
            return cls(
                wanted, min(_share(max(cpus, supply.most_cpus) or 1, wanted or 1), needs.threads, largest), 0, memory
            )
        # Separate processes beat one with many threads: none waits for another's Python.
        workers = wanted or max(min(int(cpus) // needs.threads, int(supply.total("memory") // memory)), 1)
        return cls(workers, _share(cpus, workers), 0)

    def room(self, nodes: Sequence[Resources]) -> int:
        """How many workers these nodes can hold."""
        if self.gpus:
            return sum(int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-6) for node in nodes)
        by_cores = (int(node.get("CPU", 0) / self.cpus + 1e-6) for node in nodes)
        by_memory = (max(int(node.get("memory", 0) // self.memory), 1) if self.memory else 2**31 for node in nodes)
        return sum(map(min, by_cores, by_memory))

    def workers(self, nodes: Sequence[Resources]) -> int:
        """At least one, whose waiting tells an autoscaler to start a node."""
        return self.wanted or max(self.room(nodes), 1)

    def describe(self) -> str:
        return f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus:g} CPU"


def _share(total: float, workers: int) -> float:
    """Whole units, or an equal fraction of one, rounded down to what Ray can count."""
    if total >= workers:
        return total // workers
    return math.floor(1e4 * min(total, 1) / math.ceil(workers / max(total, 1))) / 1e4
