"""A worker's actor as the driver sees it: hiring it, calling it with a limit on time, and learning why it was lost."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from fuzzer.cluster import postmortem, transfer
from fuzzer.cluster.actors import Worker
from fuzzer.cluster.parcels import pack_models
from fuzzer.cluster.placement import Placement
from fuzzer.engine.blackbox import Suspects
from fuzzer.errors import UserError, explain
from fuzzer.model.target import Target
from fuzzer.shipment import Shipment

_log = logging.getLogger("tracefuzz")
_GLANCE_SECONDS, _POSTMORTEM_SECONDS, _FIRST_PATIENCE = 0.25, 10.0, 600.0


class Dismissed(Exception):
    """The campaign is over."""


@dataclass
class Lost(Exception):
    """A worker's process died, hung or can no longer be trusted."""

    reason: str
    is_hung: bool = False
    suspects: Suspects | None = None
    """What it was running."""
    is_node_gone: bool = False


class Agency:
    """What all of a campaign's workers are hired with."""

    def __init__(self, name: str, target: Target, placement: Placement) -> None:
        self.name, self.placement, self._target = name, placement, target
        self.is_over = threading.Event()
        self._here, self._fingerprint = ray.get_runtime_context().get_node_id(), target.fingerprint()
        self.patience = max(_FIRST_PATIENCE, target.project.config.timeout or 0)
        """For work whose usual length is not known."""
        self._files = Shipment(target.project, with_data=False)
        self._copies: dict[str, Path] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.using_model = threading.Lock()
        """The driver holds this while it may be tracing its model, which then cannot be packed."""

    def equip(self, hand: "Hand", node: str) -> None:
        """Has the worker load the model."""
        project = self._target.project
        if node != self._here:
            with self._locks[node]:
                self._copies[node] = self._copies.get(node) or transfer.send(self._files, node)
            project = self._files.project_in(self._copies[node])
        device = project.config.device if self.placement.gpus else "cpu"
        arguments = (project, device, self.placement.threads, self._fingerprint)
        try:
            hand.wait(hand.actor.load.remote(*arguments), self.patience)
        except UserError as error:
            # Its weights may lie outside the project, where only this node has them.
            if node == self._here or (parcel := self._parcel) is None:
                raise
            try:
                hand.wait(hand.actor.load.remote(*arguments, parcel), self.patience)
            except (UserError, Lost):
                raise UserError(
                    f"On another node: {error} Files outside the project's folder go there only if "
                    "'ship.include' names them."
                ) from None

    def close(self) -> None:
        self._files.close()

    @cached_property
    def _parcel(self) -> Any:
        try:
            with self.using_model:
                return ray.put(pack_models(self._target.members))
        except Exception as error:
            _log.warning(f"The loaded model cannot be sent to other nodes: {explain(error)}.")
            return None


class Hand:
    """One actor, from its hiring to its loss."""

    def __init__(self, agency: Agency, name: str) -> None:
        self._agency, placement = agency, agency.placement
        options: Any = {"name": f"{agency.name} {name}", "num_cpus": placement.cpus, "num_gpus": placement.gpus}
        self.actor: Any = ray.remote(Worker).options(**options).remote()
        self.address: postmortem.Address | None = None
        self.is_equipped = False

    def get_ready(self) -> None:
        """Waits for room on the cluster, for however long."""
        self.address = self.wait(self.actor.locate.remote())
        assert self.address is not None
        try:
            self._agency.equip(self, self.address.node)
        except RayError as error:
            raise self._lost(f"it could not be sent the project: {explain(error)}") from error
        self.is_equipped = True

    def wait(self, reference: Any, patience: float = float("inf")) -> Any:
        self.finish(reference, patience)
        try:
            return transfer.get(reference)
        except RayError as error:
            raise self._lost(str(error) if isinstance(error, RayTaskError) else None) from error

    def finish(self, reference: Any, patience: float) -> None:
        """Waits without fetching the result."""
        deadline = time.monotonic() + patience
        while not ray.wait([reference], timeout=_GLANCE_SECONDS, fetch_local=False)[0]:
            if self._agency.is_over.is_set():
                raise Dismissed
            if time.monotonic() > deadline:
                raise self._lost(f"it gave no answer in {patience:.0f} s", is_hung=True)

    def dismiss(self) -> None:
        if ray.is_initialized():  # Otherwise this would start a new Ray, with its defaults.
            ray.kill(self.actor)

    def _lost(self, reason: str | None, is_hung: bool = False) -> Lost:
        if self._agency.is_over.is_set():
            raise Dismissed
        lost = Lost(reason or "its process died", is_hung, is_node_gone=True)
        with suppress(RayError):
            if self.address is not None:
                lost.suspects, stack = transfer.on_node(
                    self.address.node, postmortem.examine, self.address, is_hung, timeout=_POSTMORTEM_SECONDS
                )
                lost.reason = f"{lost.reason}\n{stack}".strip()
            lost.is_node_gone = False
        self.dismiss()
        return Lost("its node is gone", is_node_gone=True) if lost.is_node_gone else lost
