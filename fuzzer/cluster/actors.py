"""The actor that hosts a worker."""

import faulthandler
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import torch

from fuzzer.cluster.parcels import unpack_models
from fuzzer.cluster.postmortem import Address
from fuzzer.engine.blackbox import BlackBox, Suspects
from fuzzer.engine.messages import Briefing, Crash, Job, Result
from fuzzer.engine.worker import Worker as LocalWorker
from fuzzer.errors import UserError
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.store.records import WorkerStatus


class Worker:
    def locate(self) -> Address:
        """Also starts recording what the driver will want to know if this process dies."""
        context = ray.get_runtime_context()
        folder = Path(context.get_temp_dir()) / context.get_session_name() / "tracefuzz"
        folder.mkdir(exist_ok=True)
        address = Address(context.get_node_id(), os.getpid(), folder / str(context.get_actor_id()))
        self._box, self._stacks = BlackBox(address.box), address.stacks.open("w")
        faulthandler.enable(self._stacks, all_threads=False)
        return address

    def load(self, project: Project, device: str, threads: int, fingerprint: str, models: Any = None) -> None:
        torch.set_num_threads(threads)
        self._target = Target(project, choose_device(device), models and unpack_models(project, models))
        if self._target.fingerprint() != fingerprint:
            raise UserError(
                f"A worker got other weights from {project.config.model} than the campaign started with. "
                "The function must give the same weights on every call."
            )

    def compute(self, function: Callable[[Target], Any]) -> Any:
        return function(self._target)

    def brief(self, briefing: Briefing, is_replacement: bool, patience: float) -> WorkerStatus:
        with self._watched(patience):
            self._target.project = self._target.project.as_stored(briefing.manifest)
            self._worker = LocalWorker(briefing, self._target, black_box=self._box)
        self._worker.is_wary = is_replacement
        # The collector would otherwise walk all of the libraries' objects again and again.
        gc.freeze()
        return self._worker.status()

    def run(self, job: Job, patience: float) -> Result:
        with self._watched(patience):
            return self._worker.run(job)

    def try_alone(self, suspects: Suspects, patience: float) -> None:
        with self._watched(patience):
            self._worker.try_alone(suspects)

    def record(self, job: Job, crash: Crash) -> Result:
        return self._worker.record(job, crash)

    @contextmanager
    def _watched(self, patience: float) -> Iterator[None]:
        """Writes down where the process is, shortly before the driver would give it up as hung."""
        faulthandler.dump_traceback_later(0.8 * patience, file=self._stacks)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
        self._stacks.seek(0)
        self._stacks.truncate()
        self._box.clear()
