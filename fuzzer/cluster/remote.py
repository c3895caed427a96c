"""Commands on a cluster's head node, where the store is, from a machine that may be a laptop."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import ray

from fuzzer.cluster import hosted, transfer
from fuzzer.cluster.session import ray_session
from fuzzer.errors import CampaignError, UserError, explain
from fuzzer.project import Project
from fuzzer.shipment import Shipment, hosted_folder
from fuzzer.store.records import Status

_log = logging.getLogger("tracefuzz")
_Result = TypeVar("_Result")
_SECONDS_BETWEEN_LOOKS = 0.5


class HeadNode:
    def __init__(self) -> None:
        self._node = next(node["NodeID"] for node in ray.nodes() if "node:__internal_head__" in node["Resources"])
        self.is_here = not ray.util.client.ray.is_connected() and ray.get_runtime_context().get_node_id() == self._node

    def find(self, campaign: str | Path) -> Path:
        if self.is_here and Path(campaign).exists():
            return Path(campaign).absolute()
        return transfer.on_node(self._node, hosted_folder, str(campaign))

    def call(self, function: Callable[..., _Result], campaign: str | Path) -> _Result:
        return transfer.on_node(self._node, function, self.find(campaign))

    def fetch(self, write: Callable[[Path, Path], _Result], campaign: str | Path, out: Path) -> _Result:
        """Has `write(campaign, path)` make a file or a folder over there, and brings it to `out`."""
        result, archive = transfer.on_node(self._node, hosted.archived, write, self.find(campaign), out.name)
        with TemporaryDirectory(dir=out.parent) as scratch:
            transfer.fetch(self._node, archive, Path(scratch) / "fetched.tar")
            shutil.unpack_archive(Path(scratch) / "fetched.tar", Path(scratch) / "files", filter="data")
            (Path(scratch) / "files" / out.name).replace(out)
        return result

    def send(self, project: Project) -> Project:
        with closing(Shipment(project, with_data=True)) as files:
            _log.info(f"Sending {len(files.files):,} files to the head node, unless it has them...")
            return files.project_in(transfer.send(files, self._node))

    def follow(self, order: hosted.Order, detach: bool, on_progress: Callable[[Status], None]) -> Status:
        """Submits a Ray job, which goes on if this process is lost. Ctrl-C stops it."""
        job = transfer.on_node(self._node, hosted.submit, order)
        _log.info(f"Submitted as Ray job {job}, for {order.folder} on the head node. To end it: ray job stop {job}")
        notes_shown, is_stopping = 0, False
        while True:
            try:
                news = transfer.on_node(self._node, hosted.look, job, order.folder)
                for level, note in news.notes[notes_shown:]:
                    _log.log(level, note)
                notes_shown = len(news.notes)
                if is_stopping and news.is_over:
                    break
                if news.error is not None:
                    raise news.error
                if news.status is not None:
                    if news.is_over or detach:
                        return news.status
                    on_progress(news.status)
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            except KeyboardInterrupt:
                if is_stopping:
                    raise
                is_stopping = True
                transfer.on_node(self._node, hosted.stop, job)
        raise KeyboardInterrupt


@contextmanager
def head_node(address: str) -> Iterator[HeadNode]:
    with ray_session(address):
        try:
            yield HeadNode()
        except UserError as error:
            advice = f" With that command, give --address {address} too." if "'tracefuzz " in str(error) else ""
            raise UserError(f"{error}{advice}") from error
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise CampaignError(
                f"The cluster at {address} failed: {explain(error)}. Its head node needs this version of tracefuzz. "
                "A campaign that was started there may still be running: see 'tracefuzz status'."
            ) from error
