"""Which whole numbers a model uses as positions in a table, as an embedding does."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from abstraction.taps import QuietDispatchMode
from fuzzer.model.target import Target
from mutators import Batch, Items

# Each operator's argument that holds the positions.
_POSITIONS = {"one_hot": 0, "embedding": 1, "embedding_bag": 1, "index": 1, "index_select": 2}


class _Lookups(QuietDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if (at := _POSITIONS.get(func.overloadpacket.__name__)) is not None:
            given = args[at] if isinstance(args[at], list | tuple) else [args[at]]
            self.found += [positions.clone() for positions in given if positions is not None]
        return func(*args, **kwargs or {})


def lookups(target: Target, items: Items) -> list[NDArray[Any]]:
    """Up to where the model raises, if it does."""
    with suppress(Exception), target.running(), _Lookups() as watch:
        target.outputs(Batch.of(items, target.device))
    return [positions.long().cpu().numpy() for positions in watch.found]
