"""Turns a subject and its abstraction into a stored campaign."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from msgspec import msgpack

from abstraction import Abstraction, Criterion
from fuzzer import parts
from fuzzer.engine.examiner import Examiner
from fuzzer.engine.head import create_campaign
from fuzzer.engine.messages import Finding
from fuzzer.model.precision import full_precision
from fuzzer.project import Project
from fuzzer.setup.subject import Subject
from fuzzer.store.records import Array, Budget, Manifest
from mutators import Batch
from mutators.batch import batchable

_log = logging.getLogger("tracefuzz")


def found_campaign(
    folder: Path, subject: Subject, abstraction: Abstraction, budget: Callable[[list[str], list[str]], Budget]
) -> None:
    """`budget` is given the names of the guiding criteria, and of all that have something to cover."""
    criteria = parts.build_criteria(subject.project, abstraction)
    project = subject.target.project = subject.project.changed(guide=_usable_guide(subject.project, criteria))
    manifest = Manifest(
        config=project.config.model_dump(mode="json"),
        root=str(project.root),
        workdir=str(project.workdir),
        folder=str(folder.absolute()),
        fingerprints=subject.fingerprints,
        form=subject.form,
        material=msgpack.encode(subject.mutator.material),
        seeds=subject.seeds,
        seeds_left_out=subject.seeds_left_out,
        weights={name: Array.of(criterion.weights.double().cpu().numpy()) for name, criterion in criteria.items()},
        states=len(abstraction.chain.cells),
        transitions=len(abstraction.chain.transitions),
        layer=asdict(subject.target.layer),
        recipe_layout=(subject.mutator.revision, subject.mutator.width),
        batching=subject.runner.batching,
        sizes=subject.sizes,
    )
    examiner = Examiner(subject.runner, subject.mutator, subject.oracle, abstraction, criteria)
    create_campaign(
        folder,
        manifest,
        abstraction.to_bytes(),
        _originals(examiner),
        budget(manifest.config["guide"], [name for name, each in criteria.items() if each.weights.any()]),
    )


def _usable_guide(project: Project, criteria: dict[str, Criterion]) -> list[str]:
    guide = [name for name in project.config.guide or () if criteria[name].weights.any()]
    if not guide:
        # A trace of one step, as a plain feed-forward network's is, has no transitions.
        _log.info(f"{', '.join(project.config.guide or ())} has nothing to cover for this model; bscov guides instead.")
    return guide or ["bscov"]


@torch.inference_mode()
def _originals(examiner: Examiner) -> list[Finding]:
    mutator = examiner.mutator
    findings: dict[int, Finding] = {}
    for rows in batchable(mutator.originals):
        recipes = mutator.unchanged(torch.tensor(rows, device=mutator.device))
        batch = Batch.of([mutator.originals[row] for row in rows], mutator.device)
        with full_precision():
            execution = examiner.run(batch)
        verdict = examiner.judge(execution, recipes)
        passed = verdict._replace(failed=torch.zeros_like(verdict.failed))
        findings |= zip(rows, examiner.write_up(recipes, batch, execution, passed), strict=True)
    return [findings[row] for row in sorted(findings)]
