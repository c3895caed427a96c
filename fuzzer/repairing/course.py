"""The rounds of a repair: search the model as it is, then train it on what was found, mixed with clean data."""

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fuzzer.data.source import in_groups
from fuzzer.repairing.examples import Example
from fuzzer.repairing.hunt import Hunter
from fuzzer.repairing.trainer import Trainer
from fuzzer.store.records import Sizes

_log = logging.getLogger("tracefuzz")

_BATCH, _HEAVY_BATCH, _HEAVY_WORK = 128, 16, 1e8
_CLEAN_SHARE, _FRESH_SHARE = 0.15, 0.3
_STEPS_PER_ROUND, _FEWEST_STEPS_PER_ROUND, _FEWEST_ROUNDS = 200, 4, 8
# A training example costs about three executions, so searching takes a little longer than training.
_EXECUTIONS_PER_EXAMPLE, _EXECUTIONS_PER_ORIGINAL = 4, 200
_MOST_BYTES_OF_FAILURES = 2**30
_EPOCHS = 5
_SECONDS_BETWEEN_NOTES = 15


@dataclass
class Round:
    originals: Sequence[Example]
    found: int
    progress: list[float] = field(default_factory=list)
    """At each of its steps."""


class Course:
    def __init__(self, clean: Sequence[Example], hunter: Hunter, trainer: Trainer, sizes: Sizes, seed: int) -> None:
        self._clean, self._hunter, self._trainer = clean, hunter, trainer
        self._random = random.Random(seed)
        self._batch = _BATCH if sizes.work < _HEAVY_WORK else _HEAVY_BATCH
        self._most_kept = _MOST_BYTES_OF_FAILURES // sizes.input_bytes
        self._mutants: list[Example] = []
        self._fresh: list[Example] = []
        self.rounds: list[Round] = []

    def alternate(self, steps: int | None, seconds: float) -> None:
        """For that many steps, or else for that long."""
        started, taken, noted = time.monotonic(), 0, 0.0

        def progress() -> float:
            return taken / steps if steps else (time.monotonic() - started) / seconds

        length = min(max((steps or 0) // _FEWEST_ROUNDS, _FEWEST_STEPS_PER_ROUND), _STEPS_PER_ROUND)
        while (before := progress()) < 1 or not taken:
            latest = self._search(length * self._batch * _EXECUTIONS_PER_EXAMPLE)
            with self._trainer.training():
                while len(latest.progress) < length and (progress() < 1 or not taken):
                    latest.progress.append(min(progress(), 1))
                    self._trainer.learn(self._mixed(), latest.progress[-1])
                    taken += 1
            # Rounds start short, for nothing is known of how long this model takes.
            if not steps and progress() - before < 0.5 / _FEWEST_ROUNDS:
                length = min(2 * length, _STEPS_PER_ROUND)
            if time.monotonic() - started > noted + _SECONDS_BETWEEN_NOTES:
                noted = time.monotonic() - started
                _log.info(
                    f"{min(progress(), 1):.0%}: round {len(self.rounds)} found {latest.found:,} mutants to learn from."
                )

    def once(self, executions: int) -> None:
        """Test4Deep's retraining: one search, whose failures join the training set for five epochs."""
        self._epochs(self._search(executions))

    def follow_at_random(self, rounds: Sequence[Round], is_once: bool) -> None:
        """The control: the same originals, numbers of mutants and steps, but no search."""
        for each in rounds:
            self._keep(self._hunter.random(each.originals, each.found))
            if is_once:
                self._epochs(Round(each.originals, each.found))
                continue
            with self._trainer.training():
                for progress in each.progress:
                    self._trainer.learn(self._mixed(), progress)

    def _search(self, executions: int) -> Round:
        count = min(max(executions // _EXECUTIONS_PER_ORIGINAL, 4), len(self._clean))
        originals = self._random.sample(self._clean, count)
        self._keep(self._hunter.failures(originals, executions))
        self.rounds.append(Round(originals, len(self._fresh)))
        return self.rounds[-1]

    def _keep(self, fresh: list[Example]) -> None:
        self._fresh = fresh
        self._mutants += fresh
        del self._mutants[: -self._most_kept or None]

    def _mixed(self) -> list[Example]:
        clean, fresh = round(_CLEAN_SHARE * self._batch), round(_FRESH_SHARE * self._batch)
        # A handful of failures must not fill every batch, or they are learnt by heart.
        counts = [min(fresh, len(self._fresh)), min(self._batch - clean - fresh, len(self._mutants))]
        pools = ((self._fresh, counts[0]), (self._mutants, counts[1]), (self._clean, self._batch - sum(counts)))
        return [example for pool, count in pools if count for example in self._random.choices(pool, k=count)]

    def _epochs(self, latest: Round) -> None:
        everything = [*self._clean, *self._mutants]
        order = [example for _ in range(_EPOCHS) for example in self._random.sample(everything, len(everything))]
        with self._trainer.training():
            for number, examples in enumerate(in_groups(order, self._batch)):
                latest.progress.append(number * self._batch / len(order))
                self._trainer.learn(examples, latest.progress[-1])
