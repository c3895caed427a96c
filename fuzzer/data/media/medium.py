"""How one sort of input is read from files and arrays, and written back."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fuzzer.errors import UserError
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config
    from fuzzer.data.source import Source
    from mutators import Item, Items


class Medium:
    name: ClassVar[str]
    column: ClassVar[str | None] = "path"
    """The CSV column that holds the input, or None if it fills many."""
    suffixes: ClassVar[tuple[str, ...]] = ()

    def decode(self, source: Any, config: "Config") -> "Item":
        """One input from a file, or from an object that a Dataset gives and that is no array."""
        raise ValueError(f"{self.name} inputs cannot be read from {type(source).__name__}")

    def form_of(self, sample: NDArray[Any], config: "Config") -> Form:
        """What the first inputs of an array say about all of it. Raises ValueError with the way out."""
        return Form(self.name, sample.dtype.str)

    def from_array(self, block: NDArray[Any], form: Form, config: "Config") -> "Items":
        raise NotImplementedError

    def readings(self, items: "Items", source: "Source", config: "Config") -> list[dict[str, Any]]:
        """Settings under which the model may take these seeds, the likeliest first."""
        return [{}]

    def to_arrays(self, items: Sequence[Any], form: Form) -> dict[str, NDArray[Any]]:
        """`x` in the seeds' own shape and type, and whatever else is needed to read it."""
        return {"x": np.array(items)}

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        """Writes a file if the input needs one. Returns the input's columns in an export's index."""
        raise NotImplementedError

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> "Item":
        """Exactly what `write` was given. `original` is the input that it is a mutant of."""
        raise NotImplementedError


def commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def same_shape(items: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if len({item.shape for item in items}) > 1:
        raise UserError("The inputs differ in size, so they do not fit one array. Export to a folder instead.")
    return np.stack(items)
