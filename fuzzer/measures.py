"""How far a mutant is from its original, whatever made it."""

from typing import TYPE_CHECKING

import numpy as np
from rapidfuzz.distance import Levenshtein

if TYPE_CHECKING:
    from mutators import Item

DISTANCE_EDGES = [2 ** (step / 4) for step in range(-32, 33)]


def change(original: "Item", mutant: "Item") -> float:
    """The relative L2 norm of the difference; for text, the relative edit distance."""
    if isinstance(original, str) or isinstance(mutant, str):
        return Levenshtein.normalized_distance(str(original), str(mutant))
    return float(np.linalg.norm(difference(original, mutant)) / (np.linalg.norm(np.nan_to_num(original)) or 1))


def difference(original: "Item", mutant: "Item") -> "np.typing.NDArray[np.float32]":
    """Flattened. The shorter of two clips is filled with silence."""
    before, after = np.ravel(original), np.ravel(mutant)
    result = np.zeros(max(len(before), len(after)), np.float32)
    result[: len(after)] = after
    result[: len(before)] -= before
    return np.nan_to_num(result, copy=False) if before.dtype.kind == "f" else result
