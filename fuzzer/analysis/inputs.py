"""Inputs that a command is pointed at, and what the model makes of them, row by row."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from fuzzer.config import Config
from fuzzer.data.media import MEDIA, Medium
from fuzzer.data.opening import open_source
from fuzzer.data.source import Block, Source, in_groups
from fuzzer.engine.pace import Pace
from fuzzer.errors import UserError
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Execution, Reading, Runner
from fuzzer.project import Project, from_here
from fuzzer.store.campaign import Shelf, has_store, read_campaign
from fuzzer.store.records import Form, Sizes, unpack


class _Shelved(Source):
    """A campaign's queue or failures, with their originals' labels."""

    def __init__(self, folder: Path, shelf: Shelf, medium: Medium) -> None:
        super().__init__(str(folder), medium)
        self._folder, self._shelf = folder, shelf
        with read_campaign(folder) as campaign:
            self.form = campaign.manifest().form
        if self.form.medium != medium.name:
            raise UserError(
                f"The campaign in {folder} holds {self.form.medium} inputs, and this model takes {medium.name}."
            )

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        with read_campaign(self._folder) as campaign:
            seeds = campaign.manifest().seeds
            for tests in in_groups(campaign.tests(self._shelf), size):
                items = [unpack(campaign.input(number)) for number, _ in tests]
                yield Block(items, [seeds[test.origin].label for _, test in tests], [f"test {n}" for n, _ in tests])


class Subset(Source):
    """The inputs at some positions, in the whole's order."""

    def __init__(self, whole: Source, rows: Sequence[int]) -> None:
        super().__init__(whole.name, whole.medium)
        self.form, self.rows, self._whole = whole.form, rows, whole

    def blocks(self, size: int, config: Config) -> Iterator[Block]:
        start, wanted = 0, frozenset(self.rows)
        for items, labels, names in self._whole.blocks(size, config):
            if rows := [row for row in range(len(labels)) if start + row in wanted]:
                chosen = items[rows] if isinstance(items, np.ndarray) else [items[row] for row in rows]
                yield Block(chosen, [labels[row] for row in rows], [names[row] for row in rows])
            start += len(labels)


def open_inputs(project: Project, name: str | Path, like: Form, shelf: Shelf = "queue") -> Source:
    """Whatever `seeds` could name, from the working directory; an exported folder; or a campaign's `shelf`.

    `like` is the seeds' form.
    """
    path, medium = Path(name), MEDIA[like.medium]
    if has_store(path):
        return _Shelved(path, shelf, medium)
    if not Path(name).exists() and ":" not in str(name):
        raise UserError(f"{name} does not exist. Give a file, a folder or a campaign.")
    source = open_source(project, "inputs", from_here(str(name)), medium)
    are_named = like.features and not like.dtype  # An array's columns are only numbered.
    if source.is_named_table and are_named and source.form.features != like.features:
        raise UserError(
            f"The seeds have the columns {like.features}, and {name} has {source.form.features}. Make them the same."
        )
    return source


def run_source(
    runner: Runner, sizes: Sizes, source: Source, readings: Sequence[Reading], most: int = 2**20
) -> Iterator[tuple[Block, Execution]]:
    """Block by block. An input that the model refuses is an error, for leaving it out would shift all the others."""
    config, start = runner.target.project.config, 0
    size = max(Pace.of(sizes, runner.target.device.type, config.batch_size).batch, 32)
    for block in source.blocks(min(size, most), config):
        with torch.inference_mode(), full_precision():
            execution = runner.run_items(block.items, readings)
        for row, error in execution.errors.items():
            raise UserError(
                f"The model fails on {block.names[row] or f'input {start + row}'} of {source.name}: {error}. "
                "Remove it, or give the inputs in the same form as 'seeds'."
            )
        yield block, execution
        start += len(block.labels)
    if not start:
        raise UserError(f"{source.name} holds no inputs. Give at least one.")
