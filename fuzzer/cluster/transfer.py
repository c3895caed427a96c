"""Runs a function on a given node, and moves files to and from it."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import mkstemp
from typing import Any, TypeVar

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fuzzer import shipment
from fuzzer.errors import CampaignError, UserError

_Result = TypeVar("_Result")
_CHUNK = 2**25


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def on_node(node: str, function: Callable[..., _Result], *args: Any, timeout: float | None = None) -> _Result:
    if not ray.is_initialized():  # A thread may outlive its campaign, and a call would start Ray with its defaults.
        raise CampaignError("Ray has been shut down.")
    task = _call.options(name=function.__name__, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
    return get(task.remote(function, *args), timeout)


def get(reference: Any, timeout: float | None = None) -> Any:
    """`ray.get`, with tracefuzz's own errors as they were raised."""
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.RayError as error:
        cause: Any = getattr(error, "cause", error)
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, UserError | CampaignError):
            raise cause from None
        raise


def send(files: shipment.Shipment, node: str) -> Path:
    """Where the node has its copy. Files that it already has are not sent again."""
    if copy := on_node(node, shipment.find_copy, files.name):
        return copy
    with files.archive.open("rb") as archive:
        there = on_node(node, _new_file)
        while chunk := archive.read(_CHUNK):
            on_node(node, _append, there, chunk)
    return on_node(node, _unpack, there, files.name)


def fetch(node: str, there: Path, here: Path) -> None:
    """Moves a file."""
    with here.open("wb") as file:
        for start in count(0, _CHUNK):
            if not file.write(on_node(node, _take, there, start)):
                return


def _new_file() -> Path:
    descriptor, name = mkstemp(prefix="tracefuzz-")
    open(descriptor).close()  # noqa: PTH123
    return Path(name)


def _append(path: Path, chunk: bytes) -> None:
    with path.open("ab") as file:
        file.write(chunk)


def _unpack(archive: Path, name: str) -> Path:
    try:
        return shipment.unpack(archive, name)
    finally:
        archive.unlink()


def _take(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        chunk = file.read(_CHUNK)
    if not chunk:
        path.unlink()
    return chunk
