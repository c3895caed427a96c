"""Builds the parts that a configuration names, built in or the user's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from msgspec import msgpack
from pydantic import ValidationError, validate_call

from abstraction import CRITERIA, Abstraction, AbstractionError, Calibrated, Criterion
from abstraction.criteria import DEEPSTELLAR
from fuzzer.config import validate
from fuzzer.errors import UserError, explain, needing_extra
from fuzzer.model.calling import Outputs
from fuzzer.oracles import ORACLES, ClassOracle, DisagreementOracle, Oracle
from fuzzer.project import Project
from fuzzer.search import STRATEGIES, Search, SearchOptions, Strategy
from fuzzer.store.records import Answer
from mutators import Context, Items, Mutator, MutatorError

# Imported only when chosen: some kinds need libraries that are slow to load, or optional.
KINDS = {
    kind: f"mutators.{kind}:{kind.capitalize()}Mutator"
    for kind in ("image", "audio", "text", "smiles", "video", "tabular")
}


def kind_class(project: Project) -> type[Mutator]:
    chosen = project.choose("kind", project.config.kind, KINDS)
    if isinstance(chosen, str):
        module, name = chosen.split(":")
        with needing_extra(project.config.kind):
            chosen = getattr(import_module(module), name)
    return _subclass("kind", chosen, Mutator)


def mutator_class(project: Project) -> type[Mutator]:
    return strategy(project).mutators.get(project.config.kind) or kind_class(project)


def build_mutator(project: Project, originals: Items, device: torch.device, material: Context | bytes) -> Mutator:
    """`material` is what a campaign has stored, or else the context to gather it from."""
    kind = mutator_class(project)
    # A list or a section with nothing below it, as when all of that is commented out, is empty.
    fields = kind.Options.model_fields.items()
    empty = {name for name, field in fields if field.get_default(call_default_factory=True) in ({}, ())}
    given = {key: value for key, value in project.config.mutation.items() if value is not None or key not in empty}
    options = validate(kind.Options, kind.defaults(originals, strategy(project).paper) | given, "'mutation'")
    gathered = msgpack.decode(material) if isinstance(material, bytes) else kind.gather(originals, options, material)
    mutator = kind(originals, options, device, gathered)
    mutator.operator_weights()
    return mutator


def strategy(project: Project) -> Strategy:
    chosen = project.choose("strategy", project.config.strategy, STRATEGIES)
    return chosen if isinstance(chosen, Strategy) else Strategy(_subclass("strategy", chosen, Search))


def build_oracle(project: Project, labels: Sequence[Answer], outputs: Outputs, device: torch.device) -> Oracle:
    config = project.config
    assert config.oracle is not None, "resolved before any oracle is built"
    if config.peers:
        if config.oracle != "classes" or isinstance(outputs, list):
            raise UserError("'peers' are compared by their class scores, and this model gives none. Remove the key.")
        return DisagreementOracle(labels, outputs, config.tolerance, device, 1 + len(config.peers))
    if config.oracle == "classes" and not isinstance(outputs, list):
        return ClassOracle(labels, outputs, config.tolerance, device, config.probabilities)
    chosen = _subclass("oracle", project.choose("oracle", config.oracle, ORACLES), Oracle)
    return chosen(labels, outputs, config.tolerance, device)


def search_options(project: Project, mutator: Mutator) -> SearchOptions:
    search = strategy(project).search
    defaults = search.defaults(kind_class(project).medium, mutator)
    where = f"'search', for the strategy {project.config.strategy}"
    return validate(search.Options, defaults | project.config.search, where)


def criterion_factories(project: Project) -> dict[str, Any]:
    """DeepStellar's five are always recorded, beside any that the configuration names."""
    config = project.config
    names = dict.fromkeys([*DEEPSTELLAR, *(config.guide or ()), *config.criteria])
    return {
        name: project.choose("criterion", str((config.criteria.get(name) or {}).get("like", name)), CRITERIA)
        for name in names
    }


def uncalibrated_criteria(project: Project) -> dict[str, Calibrated]:
    """Those that need statistics of the training data, and nothing else."""
    return {
        name: _build_criterion(project, name, factory)
        for name, factory in criterion_factories(project).items()
        if isinstance(factory, type) and issubclass(factory, Calibrated)
    }


def build_criteria(project: Project, abstraction: Abstraction) -> dict[str, Criterion]:
    calibrated = uncalibrated_criteria(project)
    for name, criterion in calibrated.items():
        if not abstraction.ranges[name].counts.any():
            raise UserError(f"No training input has the steps that {name!r} is to watch. Move its 'window'.")
        criterion.calibrate(abstraction.ranges[name])
    return {
        name: calibrated.get(name) or _build_criterion(project, name, factory, abstraction)
        for name, factory in criterion_factories(project).items()
    }


def _build_criterion(project: Project, name: str, factory: Any, *arguments: Any) -> Any:
    options = {key: value for key, value in (project.config.criteria.get(name) or {}).items() if key != "like"}
    if ":" in str(options.get("weights")):
        options["weights"] = project.load("weights", options["weights"])
    if factory in DEEPSTELLAR.values():
        factory = validate_call(config={"arbitrary_types_allowed": True})(factory)
    try:
        return factory(*arguments, **options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(
            f"In 'criteria.{name}': {problem['loc'][0]!r} is {problem['input']!r}: {problem['msg']}. "
            "docs/coverage.md lists each criterion's options."
        ) from None
    except Exception as error:
        raise UserError(f"Cannot build the criterion {name!r}: {explain(error)}.") from error


def _subclass(key: str, chosen: Any, base: type) -> Any:
    if not (isinstance(chosen, type) and issubclass(chosen, base)):
        raise UserError(f"Your own '{key}' must be a subclass of {base.__module__}.{base.__name__}.")
    return chosen


@contextmanager
def as_user_errors() -> Iterator[None]:
    """`abstraction` and `mutators` stand alone, and so have errors of their own."""
    try:
        yield
    except (AbstractionError, MutatorError) as error:
        raise UserError(str(error)) from error
