"""Starts a Ray that listens on loopback only and contacts no outside address, or joins an existing one."""

import logging
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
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
# What the actors print is in the dashboard.
_QUIET: Any = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_session(address: str | None, cpus: int = 1, gpus: int = 0) -> Iterator[str | None]:
    """Yields the dashboard's URL. A Ray that the caller has already started is used as it is, and left running."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            with _keeping_signal_handlers():
                if address is None:
                    stack.enter_context(staying_local())
                    ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=True, **_QUIET)
                    stack.enter_context(_ending_agents_with_this_process())
                    stack.enter_context(_ending_this_process_with_ray())
                else:
                    _join(address)
        url = None if ray.util.client.ray.is_connected() else ray._private.worker.get_dashboard_url()
        yield f"http://{url}" if url else None


def _join(address: str, tries: int = 3) -> None:
    place = urlsplit(address if "://" in address else f"//{address}")
    try:
        if place.scheme.startswith("http"):
            raise ValueError("that is a dashboard's address")
        if place.port is not None:
            # Where nothing listens, Ray would go on trying for minutes, deaf to Ctrl-C.
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address, **_QUIET)
    except Exception as error:
        # Now and then, the process that a head node starts for each ray:// client dies as it is forked.
        if isinstance(error, ConnectionAbortedError) and tries > 1:
            logging.getLogger("tracefuzz").warning("The cluster did not let this client in. Trying again...")
            ray.shutdown()
            return _join(address, tries - 1)
        raise UserError(
            f"Cannot join the Ray cluster at {address}: {explain(error)}. "
            "On one of its nodes use 'auto', and from elsewhere 'ray://HOST:10001' with the cluster's token in "
            "~/.ray/auth_token. Without --address, this machine works alone."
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
def _ending_agents_with_this_process() -> Iterator[None]:
    """After a SIGKILL of this process, Ray's two agents would live on for a minute. A shell sees to them."""
    raylets = (child for child in psutil.Process().children() if child.name() == "raylet")
    agents = [str(agent.pid) for raylet in raylets for agent in raylet.children() if "gent" in str(agent.cmdline()[:3])]
    script = ["sh", "-c", 'read -r _; kill -9 "$@" 2>/dev/null', "sh", *agents]
    with subprocess.Popen(script, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


@contextmanager
def _ending_this_process_with_ray() -> Iterator[None]:
    """Ray would end it too, but after a minute's silence, and with the exit status that means a failed gate."""
    vital = [child for child in psutil.Process().children() if child.name() in ("raylet", "gcs_server")]
    is_over = threading.Event()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(process.status() != psutil.STATUS_ZOMBIE for process in vital):
                if is_over.wait(0.1):
                    return
        logging.getLogger("tracefuzz").critical(
            "One of Ray's own processes has died; the machine may be short of memory. "
            "All that was shown so far is saved. Go on with 'tracefuzz resume'."
        )
        os._exit(3)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    """Ray installs a SIGTERM handler of its own, which would skip the caller's."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
