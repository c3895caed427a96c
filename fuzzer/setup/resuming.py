"""Loads a stored campaign's model again, and makes sure that nothing it rests on has changed."""

from pathlib import Path
from typing import Any

import torch

from fuzzer.errors import UserError, explain
from fuzzer.model.calling import stacked_outputs
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Execution
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project, project_root
from fuzzer.setup.probe import agree
from fuzzer.setup.subject import fingerprints, open_sources
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import unpack
from mutators import Batch

_ORIGINALS_RUN_AGAIN = 3
_WAY_OUT = "Put back what the campaign started with, or start a new one with 'tracefuzz run'."


def reload_target(folder: Path, settings: dict[str, Any], is_driver_only: bool = False) -> Target:
    with read_campaign(folder) as campaign:
        manifest = campaign.manifest()
        tests = campaign.originals()[:_ORIGINALS_RUN_AGAIN]
        originals = [unpack(campaign.input(number)) for number in range(len(tests))]
    project = Project.stored(manifest, project_root(manifest, folder)).changed(**settings)
    target = Target(project, choose_device(project.config.own_device(is_driver_only)))
    now = fingerprints(target, open_sources(project))
    names = {
        "weights": f"the weights of {project.config.model}",
        "seeds": f"the seeds in {project.config.seeds}",
        "train": f"the training data in {project.config.train}",
    }
    if changed := [names[key] for key, before in manifest.fingerprints.items() if now[key] != before]:
        raise UserError(f"Cannot resume: {' and '.join(changed)} changed since the campaign started. {_WAY_OUT}")

    target.place_lengths(Batch.of(originals[:1], target.device))
    before = Execution(stacked_outputs([test.output for test in tests], target.device))
    try:
        with torch.inference_mode(), full_precision():
            again = [Execution(target.outputs(Batch.of([item], target.device))) for item in originals]
    except Exception as error:
        raise UserError(f"Cannot resume: the model now fails on its seeds: {explain(error)}. {_WAY_OUT}") from error
    if not agree(before, Execution.concatenate(again), target.rounding):
        raise UserError(
            "Cannot resume: the weights are the same, but the outputs for the seeds are not, "
            f"so the model's code or its pre- or postprocessing changed. {_WAY_OUT}"
        )
    return target
