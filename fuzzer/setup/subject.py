"""A model and its seeds, loaded and found fit for fuzzing."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from abstraction import Criterion, Layer
from fuzzer import parts
from fuzzer.data.media import MEDIA
from fuzzer.data.opening import open_source
from fuzzer.data.source import Block, Source
from fuzzer.engine.pace import Pace
from fuzzer.errors import ONCE, UserError, blaming_own_parts
from fuzzer.model.calling import Outputs
from fuzzer.model.lookups import categories
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Execution, Runner
from fuzzer.model.target import Target, choose_device
from fuzzer.oracles import ClassOracle, Oracle
from fuzzer.project import Project
from fuzzer.search import Arena
from fuzzer.setup import probe
from fuzzer.setup.fitness import require_fit_inputs, require_fit_model, require_fit_mutator
from fuzzer.setup.labels import resolve_labels
from fuzzer.store.records import Form, Seed, Sizes
from mutators import Batch, Context, Items, Mutator

_log = logging.getLogger("tracefuzz")
_SAMPLE = 50_000
_FEWEST_TRIED = 8


@dataclass(frozen=True)
class Subject:
    target: Target
    layers: list[Layer]
    sizes: Sizes
    runner: Runner
    mutator: Mutator
    """Its originals are the usable seeds."""
    oracle: Oracle
    outputs: Outputs
    """For the usable seeds."""
    seeds: list[Seed]
    seeds_left_out: int
    seeds_untried: int
    is_labelled: bool
    sources: dict[str, Source]
    """`seeds`, and `train` if there is one."""
    given_mutation: dict[str, Any]
    """The user's own options."""

    @property
    def project(self) -> Project:
        """With the settings that were worked out here."""
        return self.target.project

    @property
    def form(self) -> Form:
        return replace(self.sources["seeds"].form, sample_rate=self.project.config.sample_rate)

    @cached_property
    def default_mutator(self) -> Mutator:
        """The same under every strategy, so that all of them are measured against one abstraction."""
        project, kind = self.project, parts.kind_class(self.project)
        if parts.strategy(project).paper is None:
            return self.mutator
        options = self.given_mutation if type(self.mutator) is kind else {}

        def build(options: dict[str, Any]) -> Mutator:
            plain, context = (
                project.changed(strategy="auto", mutation=options),
                mutation_context(self.target, self.sources),
            )
            return parts.build_mutator(plain, self.mutator.originals, self.target.device, context)

        mutator = build(options)
        return build(kind.for_fixed_size() | options) if probe.takes_one_size_only(self.target, mutator) else mutator

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return fingerprints(self.target, self.sources)


def open_sources(project: Project) -> dict[str, Source]:
    medium = MEDIA[parts.kind_class(project).medium]
    names = {"seeds": project.config.seeds, "train": project.config.train}
    sources = {key: open_source(project, key, name, medium) for key, name in names.items() if name}
    columns = [source.form.features for source in sources.values() if source.is_named_table]
    if len(set(columns)) > 1:
        raise UserError(f"The seeds have the columns {columns[0]}, and 'train' has {columns[1]}. Make them the same.")
    return sources


def fingerprints(target: Target, sources: dict[str, Source]) -> dict[str, str]:
    data = {key: source.fingerprint(target.project.config) for key, source in sources.items()}
    return {"weights": target.fingerprint(), **data}


@blaming_own_parts()
def load_subject(
    project: Project,
    most_work: float = math.inf,
    device: str | None = None,
    loaded: list[nn.Module] | None = None,
    positions: Sequence[int] | None = None,
) -> Subject:
    """Raises UserError for whatever is wrong with the configuration, the model or the data.

    If running all seeds would take more than `most_work` multiplications, only an even sample of them is used.
    `loaded` stands in for what the configuration would load, and `positions` picks some of the seeds.
    """
    project = project.changed(guide=project.config.guide or list(parts.strategy(project).guide))
    signals = {criterion.signal for criterion in parts.uncalibrated_criteria(project).values()}
    require_fit_inputs(project)
    sources = open_sources(project)
    target = Target(project, choose_device(device or project.config.device), loaded)
    with torch.inference_mode(), full_precision():
        given = probe.read_acceptable_seeds(target, sources["seeds"])
        typical = probe.typical_seeds(target, given.items)
        example = Batch.of(typical, target.device)
        layers = probe.attach_tracer(target, example)
        sizes = probe.measure(target, given.items, typical[0])
        context = mutation_context(target, sources)
        mutator = parts.build_mutator(target.project, given.items, target.device, context)
        require_fit_mutator(mutator)
        if probe.takes_one_size_only(target, mutator):
            _log.warning("The model takes inputs of one length only, so mutants keep their original's.", extra=ONCE)
            target.project = target.project.changed(mutation=mutator.for_fixed_size() | project.config.mutation)
            mutator = parts.build_mutator(target.project, given.items, target.device, context)
        batching = probe.choose_batching(target, typical, mutator)
        runner = Runner(target, example, batching, Pace.of(sizes, target.device.type, project.config.batch_size).chunk)
        if "neurons" in signals:
            probe.allow_for_neurons(runner, given.items)
        tried: Sequence[int] = range(0, len(given.items), max(math.ceil(len(given.items) * sizes.work / most_work), 1))
        tried = tried if len(tried) >= _FEWEST_TRIED else range(min(len(given.items), _FEWEST_TRIED))
        tried = tried if positions is None else positions
        seeds, execution = _usable_seeds(runner, given, tried, sources)
        if len(seeds) < len(given.items):
            originals = [given.items[seed.position] for seed in seeds]
            mutator = parts.build_mutator(target.project, originals, target.device, context)
        oracle = parts.build_oracle(target.project, [seed.label for seed in seeds], execution.outputs, target.device)
        require_fit_model(target, example, signals)
    # Stored in full, so that a later release's defaults cannot change what a stored recipe means.
    target.project = target.project.changed(
        mutation=mutator.options.model_dump(mode="json"),
        search=parts.search_options(target.project, mutator).model_dump(mode="json"),
        tolerance=oracle.tolerance,
        probabilities=oracle.are_probabilities if isinstance(oracle, ClassOracle) else None,
    )
    left_out, untried = len(tried) - len(seeds), len(given.items) - len(tried)
    is_labelled = any(label is not None for label in given.labels)
    if not is_labelled:
        _log.info("The seeds have no labels, so a mutant must agree with the model's answer for its original.")
    return Subject(
        target,
        layers,
        sizes,
        runner,
        mutator,
        oracle,
        execution.outputs,
        seeds,
        left_out,
        untried,
        is_labelled,
        sources,
        project.config.mutation,
    )


def require_fit_search(subject: Subject, criteria: dict[str, Criterion]) -> None:
    """Starts the search once, so that it refuses its options before there is a campaign."""
    project, mutator, target = subject.project, subject.mutator, subject.target
    arena = Arena(
        mutator,
        torch.Generator(target.device),
        subject.oracle,
        subject.outputs,
        [],
        [],
        options=parts.search_options(project, mutator),
        guides={name: criteria[name] for name in project.config.guide or ()},
        uncovered=lambda name: criteria[name].weights > 0,
        neurons=target.neurons,
    )
    parts.strategy(project).search(arena)


def mutation_context(target: Target, sources: dict[str, Source]) -> Context:
    project, config, seeds = target.project, target.project.config, sources["seeds"]

    def read(name: str) -> Items:
        return open_source(project, "mutation", name, seeds.medium).read_all(config).items

    def sample() -> Items:
        return next(sources.get("train", seeds).blocks(_SAMPLE, config)).items

    return Context(config.sample_rate, seeds.form.features, project.path, read, sample, partial(categories, target))


def _usable_seeds(
    runner: Runner, given: Block, tried: Sequence[int], sources: dict[str, Source]
) -> tuple[list[Seed], Execution]:
    """The seeds that the model gets right. A mutant of any other would fail through no fault of its mutation."""
    target = runner.target
    execution = runner.run_items([given.items[row] for row in tried])
    train = sources.get("train")
    labels, settings = resolve_labels(
        target, given.labels, execution.outputs, lambda: train.labels(target.project.config) if train else ()
    )
    labels = [labels[row] for row in tried]
    target.project = target.project.changed(**settings)
    oracle = parts.build_oracle(target.project, labels, execution.outputs, target.device)
    everyone = torch.arange(len(labels), device=target.device)
    verdict = oracle.verdict(execution.outputs, everyone, list(execution.errors))
    usable = everyone[~(verdict.failed | oracle.wrong_originals(execution.outputs))]
    broken = int((verdict.outcome < 0).sum())
    if broken == len(labels):
        raise UserError("The model's output is not finite for any seed. Check its weights and 'preprocess'.")
    if not len(usable):
        raise UserError(
            f"The model gets all {len(labels)} seeds wrong, so there is nothing to start from: for the first, it "
            f"answers {oracle.answers(execution.outputs)[0]!r} and the label is {labels[0]!r}. Check that the weights "
            "are loaded, that 'preprocess' is what training used, and that the labels, or 'classes', are in the "
            "order of the outputs. Subfolders' names count as labels."
        )
    if len(usable) < len(labels):
        detail = f" On {broken} of them it raises, or its output is not finite." if broken else ""
        if 2 * len(usable) < len(labels) and not broken:
            detail = " If it should do better, check 'preprocess', and the order of the labels or of 'classes'."
        _log.warning(
            f"The model gets {len(labels) - len(usable)} of the {len(labels)} seeds wrong; they are left out.{detail}",
            extra=ONCE,
        )
    seeds = [Seed(tried[row], oracle.expected[row], given.names[tried[row]]) for row in usable.tolist()]
    return seeds, execution[usable]
