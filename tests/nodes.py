"""A real Ray cluster of several nodes, in a network namespace of its own. Each node has folders hidden from it."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import TRACEFUZZ, namespace_prefix

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS, CLIENT, DASHBOARD, METRICS_PORT = "127.0.0.1:6379", "ray://127.0.0.1:10001", "http://127.0.0.1:8265", 8080


class Cluster:
    """`laptop` is seen by no node, and `head_only` by the head alone."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.laptop, self.head_only = folder, folder / "laptop", folder / "head-only"
        for path in (self.laptop, self.head_only, folder / "home/.ray"):
            path.mkdir(parents=True)
        self.token = "0123456789abcdef" * 4
        (folder / "home/.ray/auth_token").write_text(self.token)
        (folder / "home/ray_bootstrap_config.yaml").write_text("{}")
        local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
        # A lost node is noticed in about 4 seconds rather than 18, and figures go out every second.
        quick = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "3"}
        quick |= {"RAY_metrics_report_interval_ms": "1000", "GRPC_ENABLE_FORK_SUPPORT": "0"}
        self.env = os.environ | local | quick | {"HOME": str(folder / "home"), "RAY_TMPDIR": str(folder)}
        self._processes = [subprocess.Popen([*namespace_prefix(), "sh", "-c", "echo; exec sleep 9999"], stdout=-1)]
        self._processes[0].stdout.readline()
        users = ["--user", "--preserve-credentials"] * ("--map-root-user" in namespace_prefix())
        self.inside = ["nsenter", "--target", str(self._processes[0].pid), "--net", *users]
        self.campaigns = folder / "node1"
        self._start("--head", "--port=6379", "--num-cpus=2", f"--metrics-export-port={METRICS_PORT}", hidden=[])

    def add_node(self, *options: str) -> subprocess.Popen:
        return self._start(f"--address={ADDRESS}", "--node-ip-address=127.0.0.2", *options, hidden=[self.head_only])

    def _start(self, *options: str, hidden: list[Path]) -> subprocess.Popen:
        number = len(self._processes)
        mounts = [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in (self.laptop, *hidden)]
        ports = [f"--min-worker-port={20000 + 1000 * number}", f"--max-worker-port={20999 + 1000 * number}"]
        ray = [RAY, "start", "--block", "--object-store-memory=1000000000", *ports, *options]
        log = self.folder / f"node{number}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*self.inside, "unshare", "--mount", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh", *ray],
                env=self.env | {"TRACEFUZZ_HOME": str(self.folder / f"node{number}"), "PYTHONUNBUFFERED": "1"},
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        self._processes.append(node)
        until(lambda: "--block" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def call(self, *command, **options) -> subprocess.CompletedProcess:
        command = [*self.inside, *map(str, command)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=90, **options)

    def json(self, *args, **options) -> dict:
        done = self.call(*TRACEFUZZ, *args, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def started(self, *command, **options):
        command = [*self.inside, *map(str, command)]
        with subprocess.Popen(command, env=self.env, stdout=-1, stderr=-1, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def get(self, url: str) -> dict:
        script = "import sys, requests; print(requests.get(sys.argv[1], headers={'Authorization': sys.argv[2]}).text)"
        return json.loads(self.call(sys.executable, "-c", script, url, f"Bearer {self.token}").stdout or "{}")

    def actors(self) -> dict[str, dict]:
        listed = self.get(f"{DASHBOARD}/api/v0/actors?limit=1000")["data"]["result"]["result"]
        return {actor["name"]: actor for actor in listed if actor["state"] != "DEAD" and "tracefuzz" in actor["name"]}

    def close(self) -> None:
        for process in reversed(self._processes):
            vanish(process)


def vanish(node: subprocess.Popen) -> None:
    """As a spot machine does: all at once, with no goodbye."""
    if node.poll() is None:
        for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
    node.wait()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value
