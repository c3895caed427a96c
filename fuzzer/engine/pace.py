"""How much to do at once. It follows from sizes and counts, never from a clock, so that a seeded run repeats."""

from dataclasses import dataclass

from fuzzer.store.records import Sizes

_SMALLEST_BATCH = 32


@dataclass(frozen=True)
class Pace:
    chunk: int
    """Inputs in one forward pass."""
    batch: int
    """The most mutants that are made, judged and recorded together."""
    job: int
    """The most executions between two commits."""

    @classmethod
    def of(cls, sizes: Sizes, device_type: str, chunk: int | None = None) -> "Pace":
        """`chunk` is the user's own batch size for the model, if any."""
        largest = max(sizes.input_bytes, sizes.trace_bytes)
        if device_type == "cuda":
            # Large enough to hide kernel launches and the few synchronisations of a batch.
            chunk = chunk or power_of_two(2**29 / largest, most=2**15)
            return cls(chunk, chunk, max(power_of_two(1.5e12 / sizes.work, most=2**20), chunk))
        # A forward pass should stay near the cache; bookkeeping costs least over many of them.
        chunk = chunk or power_of_two(3e6 / largest, most=512)
        batch = power_of_two(min(1.6e10 / sizes.work, 2**24 / sizes.input_bytes), most=4096)
        return cls(chunk, max(batch, chunk), max(power_of_two(8e10 / sizes.work, most=2**15), _SMALLEST_BATCH, chunk))

    def batch_after(self, executions: int) -> int:
        """Small at first: early feedback is worth more than early speed."""
        return max(power_of_two(executions / 8, most=self.batch), _SMALLEST_BATCH)

    def job_after(self, executions: int, workers: int) -> int:
        return max(power_of_two(executions / (4 * workers), most=self.job), min(self.job, 4 * _SMALLEST_BATCH))


def power_of_two(value: float, most: int = 2**62) -> int:
    """The largest that is not above `value`."""
    return min(1 << max(int(value), 1).bit_length() - 1, most)
