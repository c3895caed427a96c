"""Rows of a table, held as float32 `[F]`; or series of them, `[T, F]`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuzzer.data.media.medium import Medium
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config
    from mutators import Items


class TabularMedium(Medium):
    name = "tabular"
    column = None

    def form_of(self, sample: NDArray[Any], config: "Config") -> Form:
        if sample.ndim not in (2, 3) or sample.dtype.kind not in "biuf":
            raise ValueError(
                f"it holds {sample.dtype} {list(sample.shape)}. Give numbers as [N, F], or series as [N, T, F]"
            )
        steps = [f"@{step}" for step in range(sample.shape[1])] if sample.ndim == 3 else [""]
        names = tuple(f"x{place}{step}" for step in steps for place in range(sample.shape[-1]))
        return Form(self.name, sample.dtype.str, features=names)

    def from_array(self, block: NDArray[Any], form: Form, config: "Config") -> "Items":
        return block.astype(np.float32)

    def to_arrays(self, items: Sequence[Any], form: Form) -> dict[str, NDArray[Any]]:
        x = np.stack(items)
        as_given = x.astype(form.dtype or np.float32)
        # A type that would round the mutants is not kept: what is saved must be what failed.
        return {"x": as_given if np.array_equal(as_given, x, equal_nan=True) else x}

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        # The shortest decimals that read back as the same single-precision numbers.
        return {name: float(str(value)) for name, value in zip(form.features, item.ravel(), strict=True)}

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> Any:
        values = np.array([columns[name] for name in form.features], np.float32)
        if original is not None:
            return values.reshape(original.shape)
        last = re.fullmatch(r"x\d+@(\d+)", form.features[-1])
        return values.reshape(int(last[1]) + 1, -1) if last else values
