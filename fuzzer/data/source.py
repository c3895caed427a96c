"""What every set of inputs has in common."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fuzzer.config import Config
from fuzzer.data import limits
from fuzzer.data.media import Medium
from fuzzer.errors import UserError, explain
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from mutators import Items

_Row = TypeVar("_Row")
# Read between two looks at the limits.
_FEW = 8


class Block(NamedTuple):
    items: "Items"
    labels: list[Any]
    """As the user wrote them; None where there is none."""
    names: list[str | None]


class Source(ABC):
    """Inputs that can be read again and again, a block at a time."""

    def __init__(self, name: str, medium: Medium) -> None:
        self.name = name
        self.medium = medium
        self.form = Form(medium.name)
        self.is_named_table = False

    def files(self) -> Iterable[Path]:
        """The inputs' own files, if they have any."""
        return ()

    @abstractmethod
    def blocks(self, size: int, config: Config) -> Iterator[Block]: ...

    def labels(self, config: Config) -> Iterable[Any]:
        """Without decoding the inputs, where that is possible."""
        return (label for block in self.blocks(256, config) for label in block.labels)

    def fingerprint(self, config: Config) -> str:
        """Of the content, so that a copied or re-saved file is still the same data."""
        digest = hashlib.sha256()
        for block in self.blocks(256, config):
            parts: Any = [block.items] if isinstance(block.items, np.ndarray) else block.items
            for part in parts:
                digest.update(repr(part if isinstance(part, str) else part.shape).encode())
                digest.update(b"" if isinstance(part, str) else np.ascontiguousarray(part).data)
            digest.update(repr(block.labels).encode())
        return digest.hexdigest()

    def read_all(self, config: Config) -> Block:
        whole, size = Block([], [], []), 0
        items: Any = whole.items
        for block in self.blocks(_FEW, config):
            items += list(block.items)
            whole.labels.extend(block.labels)
            whole.names.extend(block.names)
            size += sum(len(item) if isinstance(item, str) else item.nbytes for item in block.items)
            with reading(self.name):
                limits.SEEDS.require(len(items))
                limits.SEED_BYTES.require(size)
        if not items:
            raise UserError(f"{self.name} holds no inputs. Give at least one.")
        return whole


@contextmanager
def reading(what: object, advice: str = "") -> Iterator[None]:
    """Names the file in whatever goes wrong with it. Decoders raise errors of many types."""
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"Cannot use {what}: it is not UTF-8 text. Save it as that.") from error
    except Exception as error:
        advice = "" if isinstance(error, limits.TooLarge) else advice
        cause = str(error).rstrip(".") if type(error) in (ValueError, limits.TooLarge) else explain(error)
        raise UserError(f"Cannot use {what}: {cause}. {advice}".strip()) from error


def in_groups(rows: Iterable[_Row], size: int) -> Iterator[list[_Row]]:
    remaining = iter(rows)
    while group := list(islice(remaining, size)):
        yield group
