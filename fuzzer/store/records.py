"""What a campaign stores. Each record is MessagePack; docs/store.md describes the format."""

import math
import re
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import Struct

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT_VERSION = 1

HUNG, CRASHED, RAISED, NOT_FINITE = -4, -3, -2, -1
"""The outcomes that any oracle can have, beside its own non-negative ones."""

Answer: TypeAlias = int | float | str | list[int | float] | None


class Array(Struct, array_like=True, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    def __post_init__(self) -> None:
        kind = re.fullmatch(r"[<>|][biuf]([1248])", self.dtype)
        if kind is None or min(self.shape, default=0) < 0 or math.prod(self.shape) * int(kind[1]) != len(self.data):
            raise ValueError("an array's type, shape and bytes disagree")

    @classmethod
    def of(cls, array: "NDArray[Any]") -> "Array":
        return cls(array.dtype.str, array.shape, array.tobytes())

    def numpy(self) -> "NDArray[Any]":
        import numpy as np  # Here, so that `status` does not wait for it.

        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


Value: TypeAlias = Array | str


def pack(value: "NDArray[Any] | str") -> Value:
    return value if isinstance(value, str) else Array.of(value)


def unpack(value: Value) -> "NDArray[Any] | str":
    return value if isinstance(value, str) else value.numpy()


class Test(Struct, omit_defaults=True):
    """A queue entry or a failure. Its input is stored beside it."""

    __test__ = False

    origin: int
    """Its original's position among the usable seeds."""
    parameters: bytes
    recipe: dict[str, Any]
    distance: float
    digest: bytes
    output: Value
    predicted: Answer
    path: Array
    """The abstract trace: a grid cell for each step."""
    delta: dict[str, list[int]]
    """By criterion, the features that it reached and the queue had not."""
    outcome: int | None = None
    """What went wrong, for a failure. One origin with one outcome is a fault."""
    error: str | None = None
    is_chosen: bool = False
    """It has single values set at will, such as pixels, and so could not happen by itself."""
    is_novel: bool = False
    """A failure that reached a feature first, and so is never replaced."""
    executions: int = 0
    """The campaign's count when it was stored."""
    change: float | None = None
    """A failure's difference from its original, as `fuzzer.measures.change` has it."""
    shrunk_from: float | None = None
    """If shrinking made it, the distance of the failure that it started from."""
    steps_met: dict[str, list[int]] = {}
    """For each criterion with one condition a step, all that it meets."""


class Lead(Struct, array_like=True):
    """The mutant that has come closest to a fault which is yet to be found."""

    origin: int
    outcome: int
    is_natural: bool
    """Whether the fault is sought without chosen values."""
    margin: float
    parameters: bytes


class Form(Struct, frozen=True):
    """How the seeds were given, so that an export can look the same."""

    medium: str
    dtype: str = ""
    axes: str = ""
    """An array's axes after the first, out of t, c, h and w."""
    full_scale: float = 1.0
    sample_rate: int | None = None
    features: tuple[str, ...] = ()


class Seed(Struct):
    position: int
    """Among all the seeds that the user gave."""
    label: Answer
    name: str | None = None


class Sizes(Struct, frozen=True):
    """What one input costs. Batch sizes follow from it."""

    input_bytes: int
    trace_bytes: int
    work: int
    """An estimate of the multiplications in one forward pass."""
    is_recurrent: bool = False


Batching: TypeAlias = Literal["padded", "equal", "alone"]


class Manifest(Struct, kw_only=True):
    """All that is fixed when a campaign starts."""

    config: dict[str, Any]
    """With every default resolved."""
    root: str
    workdir: str
    folder: str
    """Where the campaign was made; with `root`, it tells where a project that moved with it has gone."""
    fingerprints: dict[str, str]
    form: Form
    material: bytes
    """What the mutator gathered, as MessagePack."""
    seeds: list[Seed]
    seeds_left_out: int
    weights: dict[str, Array]
    """Each criterion's feature weights."""
    states: int
    transitions: int
    layer: dict[str, Any]
    """The traced layer, so that every worker traces the one that was profiled."""
    recipe_layout: tuple[int, int]
    """The mutator's revision and width, which give stored recipes their meaning."""
    batching: Batching
    sizes: Sizes


class Budget(Struct, frozen=True):
    """Totals over the campaign's whole life. The first to be reached ends it."""

    executions: int | None = None
    seconds: float | None = None
    faults: int | None = None
    coverage: dict[str, float] = {}
    """Reached when all of these are."""
    plateau: float | None = None
    """Seconds without a new fault or new guiding coverage."""


class WorkerStatus(Struct):
    pid: int
    node: str
    device: str
    executions: int = 0
    number: int = 0
    rate: float = 0.0
    """Over its last few seconds; 0 while it is lost."""
    restarts: int = 0


class Figures(Struct, kw_only=True):
    executions: int = 0
    seconds: float = 0.0
    seeds_broken: int = 0
    queue: int = 0
    failures: int = 0
    stored: int = 0
    faults: int = 0
    natural_faults: int = 0
    error_faults: int = 0
    coverage: dict[str, float] = {}
    change: float | None = None
    """The median, over the faults, of the best failure's."""


class AbstractionSize(Struct, frozen=True):
    states: int
    transitions: int


class Status(Figures, kw_only=True):
    """A campaign's figures as of its last commit."""

    seeds: int
    seeds_left_out: int
    abstraction: AbstractionSize
    guide: list[str]
    budget: Budget
    unconfirmed: int = 0
    """Mutants that failed in their batch but not alone. They are not counted as failures."""
    state: Literal["running", "stopped", "finished"] = "stopped"
    workers: list[WorkerStatus] = []
    dashboard: str | None = None
    shrunk: int = 0
    """Failures that shrinking has added. They count among `failures`, and their executions do not."""
    quiet_seconds: float = 0.0
    """Of fuzzing since the last new fault or new guiding coverage."""

    def figures(self) -> Figures:
        return Figures(**{name: getattr(self, name) for name in Figures.__struct_fields__})

    @property
    def rate(self) -> float:
        return self.executions / self.seconds if self.seconds else 0.0

    @property
    def current_rate(self) -> float:
        return sum(worker.rate for worker in self.workers)

    @property
    def is_spent(self) -> bool:
        return self.limit_reached is not None

    @property
    def limit_reached(self) -> str | None:
        budget = self.budget
        progress = {
            "executions": (self.executions, budget.executions),
            "time": (self.seconds, budget.seconds),
            "faults": (self.faults, budget.faults),
            "plateau": (self.quiet_seconds, budget.plateau),
            "coverage": (sum(self.coverage[n] >= goal for n, goal in budget.coverage.items()), len(budget.coverage)),
        }
        return next((name for name, (value, limit) in progress.items() if limit and value >= limit), None)


class Counters(Struct):
    """The head's own bookkeeping."""

    next_test: int = 0
    next_job: int = 0
    backward: int = 0
    """Executions that stand for backward passes, and so for no mutant."""
    failures_by_distance: list[int] = []
    """All that were seen, counted up to each of `fuzzer.measures.DISTANCE_EDGES`."""
