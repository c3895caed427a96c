"""Fine-tunes a copy of the model against its faults, and proves the result on originals that it never saw."""

import copy
import logging
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import safetensors.torch
import torch
from msgspec import Struct
from pydantic import Field, PositiveFloat, PositiveInt

from fuzzer import parts
from fuzzer.analysis.inputs import open_inputs
from fuzzer.config import Duration, Section, validate
from fuzzer.errors import UserError
from fuzzer.model.runner import Runner
from fuzzer.model.target import Target
from fuzzer.parts import as_user_errors
from fuzzer.project import Project, from_here, project_root
from fuzzer.repairing.course import Course
from fuzzer.repairing.examples import Example, digest, read_examples
from fuzzer.repairing.hunt import Hunter
from fuzzer.repairing.proof import Proof, Prover
from fuzzer.repairing.trainer import Trainer, usual_rate
from fuzzer.setup.subject import Subject, load_subject, mutation_context
from fuzzer.store.campaign import read_campaign
from fuzzer.writing import write_whole

_log = logging.getLogger("tracefuzz")
# A proof is as long as the campaign was, up to about half a minute on a CPU.
_MOST_WORK_FOR_PROOF, _MOST_FOR_PROOF, _FEWEST_FOR_PROOF = 2e12, 500_000, 1000


class Repair(Struct):
    path: str
    before: Proof
    after: Proof
    control: Proof | None
    executions: int
    """Of each fresh campaign."""
    accuracy_on: str
    rounds: int
    steps: int
    mutants: int
    seconds: float


class _Options(Section):
    time: Duration = 300.0
    steps: PositiveInt | None = None
    executions: PositiveInt | None = None
    rate: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


def repair(
    campaign: str | Path,
    out: str | Path,
    *,
    time: float | str | None = None,
    steps: int | None = None,
    executions: int | None = None,
    rate: float | None = None,
    loss: str | Callable[..., Any] | None = None,
    step: str | Callable[..., Any] | None = None,
    test: str | Path | None = None,
    control: bool = False,
    once: bool = False,
    seed: int | None = None,
) -> Repair:
    """Writes the repaired state dict to `out` as safetensors. docs/repair.md describes the options."""
    started, path = monotonic(), Path(out)
    given = {"time": time, "steps": steps, "executions": executions, "rate": rate, "seed": seed}
    options = validate(_Options, {name: value for name, value in given.items() if value is not None}, "the options")
    if path.exists():
        raise UserError(f"{path} already exists. Nothing is overwritten, so give --out another name.")
    if path.suffix != ".safetensors":
        raise UserError(f"The weights are written as safetensors, so --out must end in that, and {path} does not.")
    with read_campaign(Path(campaign)) as reader:
        manifest, spent = reader.manifest(), reader.status().executions
    project = _for_auto(Project.stored(manifest, project_root(manifest, Path(campaign))))
    hooks = [
        project.load(key, from_here(hook)) if isinstance(hook, str) else hook
        for key, hook in (("loss", loss), ("step", step))
    ]
    most = max(min(int(_MOST_WORK_FOR_PROOF / manifest.sizes.work), _MOST_FOR_PROOF), _FEWEST_FOR_PROOF)
    with as_user_errors(), torch.random.fork_rng(devices=[]):
        subject = load_subject(project)
        if subject.fingerprints["seeds"] != manifest.fingerprints["seeds"]:
            raise UserError(
                f"The seeds in {project.config.seeds} changed since the campaign started, so it is no longer "
                "known which were held out. Put them back, or run a new campaign."
            )
        clean, held_out = _split(subject, options.seed)
        if test is not None:
            source = open_inputs(project, test, subject.form)
            if all(label is None for label in source.labels(project.config)):
                raise UserError(f"{test} has no labels, so it cannot measure accuracy. Add them, or leave out --test.")
            checked = read_examples(source, subject.runner)
            unseen = {digest(example.input) for example in checked}
            clean = [example for example in clean if digest(example.input) not in unseen]
        else:
            seeds = read_examples(subject.sources["seeds"], subject.runner)
            trained_on = {digest(example.input) for example in clean}
            checked = [example for example in seeds if digest(example.input) not in trained_on]
        if not clean or not checked:
            raise UserError("Nothing is left to train on, or to test with, once the two are kept apart. Give 'train'.")
        prover = Prover(subject, Path(campaign), held_out, checked, options.executions or min(max(spent, 1000), most))

        def pupil() -> tuple[Course, Runner]:
            torch.manual_seed(options.seed)
            target = Target(subject.project, subject.target.device, [copy.deepcopy(subject.target.model)])
            target.place_lengths(subject.runner.example)
            runner = Runner(target, subject.runner.example, subject.runner.batching, subject.runner.chunk)
            context = mutation_context(subject.target, subject.sources)
            build = partial(parts.build_mutator, subject.project, device=target.device, material=context)
            hunter = Hunter(runner, build, torch.Generator(target.device).manual_seed(options.seed))
            trainer = Trainer(runner, options.rate or usual_rate(target.weights_per_step), *hooks)
            return Course(clean, hunter, trainer, subject.sizes, options.seed), runner

        course, runner = pupil()
        _log.info(f"Repairing with {len(clean):,} training inputs...")
        course.once(prover.executions) if once else course.alternate(options.steps, options.time)
        weights = {name: value.cpu().clone().contiguous() for name, value in runner.target.model.state_dict().items()}
        write_whole(path, safetensors.torch.save(weights))
        _log.info(f"Wrote {path}. Running fresh campaigns on the held-out seeds, before and after...")
        before, after, baseline = prover.prove(subject.runner), prover.prove(runner), None
        if control:
            _log.info("Training the control on random mutants...")
            other, runner = pupil()
            other.follow_at_random(course.rounds, once)
            baseline = prover.prove(runner)
    if after.error is not None and before.error is not None and after.error > before.error:
        _log.warning("The error on clean data grew. Check that the mutants deserve their labels, or lower --rate.")
    elif after.accuracy < before.accuracy:
        _log.warning("Clean accuracy fell. If that matters, try a lower --rate, or give more training data.")
    return Repair(
        str(path),
        before,
        after,
        baseline,
        prover.executions,
        f"{len(checked):,} {'held-out seeds' if test is None else f'inputs of {Path(test).name}'}",
        len(course.rounds),
        sum(len(each.progress) for each in course.rounds),
        sum(each.found for each in course.rounds),
        monotonic() - started,
    )


def _for_auto(project: Project) -> Project:
    """The campaign's model and data. Its mutation budget stays too, unless only its own strategy can use that."""
    is_usable = parts.mutator_class(project) is parts.kind_class(project)
    plain: dict[str, Any] = {"strategy": "auto", "search": {}, "guide": None, "criteria": {}, "peers": [], "shrink": 0}
    return project.changed(**plain, mutation=project.config.mutation if is_usable else {})


def _split(subject: Subject, seed: int) -> tuple[list[Example], list[int]]:
    """What to train on, and the positions of the seeds to prove with. No input is in both."""
    given = subject.sources["seeds"].read_all(subject.project.config).items
    if "train" in subject.sources:
        clean = read_examples(subject.sources["train"], subject.runner, without=set(map(digest, given)))
        if clean:
            return clean, list(range(len(given)))
    _log.warning("There is no separate 'train', so half of the seeds are trained on, and the others prove the result.")
    distinct = sorted(set(map(digest, given)))
    held = set(random.Random(seed).sample(distinct, -(-len(distinct) // 2)))
    clean = read_examples(subject.sources["seeds"], subject.runner, without=held)
    return clean, [position for position, item in enumerate(given) if digest(item) in held]
