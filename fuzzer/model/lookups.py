"""Which features a model takes as categories: it looks them up in a table, as an embedding does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abstraction.taps import QuietDispatchMode
from fuzzer.model.target import Target
from mutators import Batch

# Each operator's argument that holds the positions.
_POSITIONS = {"one_hot": 0, "embedding": 1, "embedding_bag": 1, "index": 1, "index_select": 2}


class _Watch(QuietDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if (at := _POSITIONS.get(func.overloadpacket.__name__)) is not None:
            given = args[at] if isinstance(args[at], list | tuple) else [args[at]]
            self.found += [positions.clone() for positions in given if positions is not None]
        return func(*args, **kwargs or {})


def categories(target: Target, rows: NDArray[Any], features: list[int]) -> list[int]:
    """Those of the features for which the next whole number mostly leads to another place. In a bin, it seldom does."""
    usual, has_finished = _lookups(target, rows)
    if not has_finished:
        rows = rows[[_lookups(target, row[None])[1] for row in rows]]
        usual = _lookups(target, rows)[0] if len(rows) else []

    def leads_elsewhere(feature: int, step: int) -> bool:
        values, stepped = rows[..., feature], rows.copy()
        stepped[..., feature] = np.clip(values + step, np.fmin.reduce(values, None), np.fmax.reduce(values, None))
        # A series may be looked up at every step, or only once.
        return any(
            2 * np.count_nonzero(one != other) > (len(rows) if one.size % values.size else values.size)
            for one, other in zip(usual, _lookups(target, stepped)[0], strict=False)
            if one.shape == other.shape
        )

    return [at for at in features if usual and (leads_elsewhere(at, 1) or leads_elsewhere(at, -1))]


def _lookups(target: Target, rows: NDArray[Any]) -> tuple[list[NDArray[Any]], bool]:
    """Their positions, up to where the model raises; and whether it finished."""
    watch, has_finished = _Watch(), True
    try:
        with target.running(), watch:
            target.outputs(Batch.of(rows, target.device))
    except Exception:
        has_finished = False
    return [positions.long().cpu().numpy() for positions in watch.found], has_finished
