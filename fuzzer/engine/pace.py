"""How much to do at once. It follows from sizes and counts, never from a clock, so that a seeded run repeats."""

from dataclasses import dataclass, replace

from fuzzer.store.records import Sizes

_SMALLEST_BATCH = 32
# Under this many multiplications, calling a layer costs more than running it on a few hundred inputs.
_TINY_WORK = 2e5


@dataclass(frozen=True)
class Pace:
    chunk: int
    """Inputs in one forward pass."""
    batch: int
    """The most mutants that are made, judged and recorded together."""
    job: int
    """The most executions between two commits."""
    first_batch: int = _SMALLEST_BATCH

    @classmethod
    def of(cls, sizes: Sizes, device_type: str, chunk: int | None = None) -> "Pace":
        """`chunk` is the user's own batch size for the model, if any."""
        largest = max(sizes.input_bytes, sizes.trace_bytes)
        if device_type == "cuda":
            # Large enough to hide kernel launches and the few synchronisations of a batch.
            chunk = chunk or power_of_two(2**29 / largest, most=2**15)
            return cls(chunk, chunk, max(power_of_two(1.5e12 / sizes.work, most=2**20), chunk))
        # A forward pass should stay near the cache; bookkeeping costs least over many of them.
        # An RNN reads all of its weights at every step, however long the input, and needs company for that to pay.
        company = min(32 * sizes.trace_bytes, 2**27) / largest * sizes.is_recurrent
        is_tiny = sizes.work < _TINY_WORK
        chunk = chunk or power_of_two(max(3e6 / largest, company), most=2048 if is_tiny else 512)
        batch = power_of_two(min(1.6e10 / sizes.work, 2**24 / sizes.input_bytes), most=2**14 if is_tiny else 2**12)
        job = power_of_two(8e10 / sizes.work, most=2**15)
        first = power_of_two(2**28 / sizes.input_bytes, most=_SMALLEST_BATCH)
        return cls(chunk, max(batch, chunk), max(job, _SMALLEST_BATCH, chunk), first)

    def holding(self, bytes_each: int, device_type: str) -> "Pace":
        """For recipes, or summaries, that take that much for each mutant. On a CPU, a batch must stay in the cache."""
        most = power_of_two(max((2**32 if device_type == "cuda" else 2**24) / (bytes_each or 1), 8))
        return replace(self, batch=min(self.batch, most), first_batch=min(self.first_batch, most))

    def batch_after(self, executions: int) -> int:
        """Small at first: early feedback is worth more than early speed."""
        return max(power_of_two(executions / 8, most=self.batch), self.first_batch)

    def job_after(self, executions: int, workers: int) -> int:
        return max(power_of_two(executions / (4 * workers), most=self.job), min(self.job, 4 * _SMALLEST_BATCH))


def power_of_two(value: float, most: int = 2**62) -> int:
    """The largest that is not above `value`."""
    return min(1 << max(int(value), 1).bit_length() - 1, most)
