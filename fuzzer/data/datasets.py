"""Inputs from a torch `Dataset`, or any other collection, that a function of the user's returns."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from fuzzer.config import Config
from fuzzer.data import limits
from fuzzer.data.media import Medium
from fuzzer.data.source import Block, Source, in_groups, reading
from fuzzer.project import Project

_SAMPLE = 32
_LABEL_KEYS = ("label", "y")


class DatasetSource(Source):
    """An element is an input, a pair of input and label, or a dict with `x` and `y`."""

    def __init__(self, project: Project, key: str, reference: str, medium: Medium) -> None:
        super().__init__(reference, medium)
        make = project.load(key, reference)
        with project.loading(f"'{key}: {reference}'"):
            self._dataset = make()
        with reading(f"the inputs from {reference}"):
            if isinstance(self._dataset, Iterator):
                raise ValueError("it can be read only once. Return a Dataset or a list")
            arrays = [x for x, _ in islice(self._pairs(), _SAMPLE) if isinstance(x, np.ndarray)]
            if arrays:
                self.form = medium.form_of(max(arrays, key=lambda x: np.abs(x * 1.0).max())[None], project.config)

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        dataset = self._dataset
        y: Any
        is_indexed = hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset)
        for element in map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset:
            if isinstance(element, Mapping):
                x = next((element[key] for key in ("x", self.medium.name, self.medium.column) if key in element), None)
                if x is None:
                    raise ValueError(f"an element has no key 'x', only {', '.join(map(str, element))}")
                y = next((element[key] for key in _LABEL_KEYS if key in element), None)
            elif isinstance(element, tuple | list):
                x, y = element[0], element[1] if len(element) > 1 else None
            else:
                x, y = element, None
            yield x.numpy(force=True) if isinstance(x, torch.Tensor) else x, y.tolist() if hasattr(y, "tolist") else y

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        groups = in_groups(self._pairs(), size)
        while True:
            with reading(f"the inputs from {self.name}"):
                pairs = next(groups, [])
                items = [self._item(x, config) for x, _ in pairs]
            if not pairs:
                return
            yield Block(items, [y for _, y in pairs], [None] * len(pairs))

    def _item(self, x: Any, config: Config) -> Any:
        if isinstance(x, np.ndarray):
            limits.require_array(x.size, config.size is not None)
            return self.medium.from_array(x[None], self.form, config)[0]
        return self.medium.decode(x, config)
