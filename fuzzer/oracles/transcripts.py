"""A speech recogniser fails when its word error rate passes the tolerance."""

import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from fuzzer.oracles.oracle import Oracle, Verdict
from fuzzer.store.records import Answer


@lru_cache(maxsize=2**14)
def words(text: str) -> tuple[str, ...]:
    """Without case or punctuation. An apostrophe joins; any other mark separates."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("\u2019", "")
    return tuple("".join(" " if unicodedata.category(c).startswith("P") else c for c in folded).split())


def word_error_rate(reference: str, transcript: str) -> float:
    return Levenshtein.distance(words(reference), words(transcript)) / max(len(words(reference)), 1)


class TranscriptOracle(Oracle):
    """Each distinct wrong transcript of an original is a fault. By default, no word may be wrong."""

    def judge(self, outputs: list[str], origins: Tensor) -> Verdict:
        references = (str(self.expected[origin]) for origin in origins.tolist())
        margins = [(self.tolerance or 0) - rate for rate in map(word_error_rate, references, outputs)]
        margin = torch.tensor(margins, dtype=torch.float32, device=self.device)
        outcomes = [zlib.crc32(" ".join(words(text)).encode()) >> 1 for text in outputs]
        return Verdict(margin < 0, margin, torch.tensor(outcomes, device=self.device))

    def answers(self, outputs: Sequence[str]) -> list[Answer]:
        return list(outputs)
