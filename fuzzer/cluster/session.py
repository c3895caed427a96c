"""Starts a Ray that listens on loopback only and contacts no outside address, or joins an existing one."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
import ray._private.ray_constants
import ray._private.services

from fuzzer.errors import UserError, explain

_LOCAL_ONLY = {
    # Despite its name, this also makes a Linux node use loopback, rather than ask a public address for its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}


@contextmanager
def ray_session(address: str | None, cpus: int, gpus: int) -> Iterator[str | None]:
    """Yields the dashboard's URL. A Ray that the caller has already started is used as it is, and left running."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            with _keeping_signal_handlers():
                if address is None:
                    stack.enter_context(staying_local())
                    ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=True, logging_level=logging.ERROR)
                else:
                    _join(address)
        url = ray._private.worker.get_dashboard_url()
        yield f"http://{url}" if url else None


def _join(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise UserError(
            f"Cannot join the Ray cluster at {address}: {explain(error)}. "
            "Run this on one of its nodes, or leave out --address to use this machine alone."
        ) from error


@contextmanager
def staying_local() -> Iterator[None]:
    """Any Ray started in here stays on this machine."""
    start_api_server = ray._private.services.start_api_server
    with TemporaryDirectory(prefix="tracefuzz-home-") as home:
        # The dashboard probes cloud metadata addresses unless ~/ray_bootstrap_config.yaml exists, even with
        # usage statistics off. So it alone gets a home that has one, and a link to the user's Ray token.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        (Path(home) / ".ray").symlink_to(Path.home() / ".ray")
        # With another home, Python would no longer find packages installed with --user.
        user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))

        def start_with_own_home(*args: Any, **kwargs: Any) -> Any:
            with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=user_base):
                return start_api_server(*args, **kwargs)

        with (
            patch.dict(os.environ, _LOCAL_ONLY),
            # Ray read the variable when it was imported, which the user's own code may have done first.
            patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(ray._private.services, "start_api_server", start_with_own_home),
        ):
            yield


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    """Ray installs a SIGTERM handler of its own, which would skip the caller's."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
