"""The actor that hosts a worker. The head needs no host: its own class is the actor."""

import gc
from pathlib import Path

import torch

from fuzzer.engine.messages import Briefing, Job, Result
from fuzzer.engine.worker import Worker as LocalWorker
from fuzzer.errors import UserError
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.store.records import WorkerStatus


class Worker:
    def start(self, briefing: Briefing, device: str, threads: int) -> WorkerStatus:
        torch.set_num_threads(threads)
        target = Target(Project.stored(briefing.manifest, Path(briefing.root)), choose_device(device))
        if target.fingerprint() != briefing.manifest.fingerprints["weights"]:
            raise UserError(
                f"A worker got other weights from {target.project.config.model} than the campaign started with. "
                "The function must give the same weights on every call and every node."
            )
        self._worker = LocalWorker(briefing, target)
        # The collector would otherwise walk all of the libraries' objects again and again.
        gc.freeze()
        return self._worker.status()

    def run(self, job: Job) -> Result:
        return self._worker.run(job)
