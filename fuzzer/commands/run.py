"""Starting and resuming a campaign."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from abstraction import AbstractionError
from fuzzer.cluster.placement import Needs
from fuzzer.commands.status import status
from fuzzer.config import Limits, read_config, validate
from fuzzer.engine.loop import crew_in_this_process, drive
from fuzzer.errors import UserError
from fuzzer.model.target import Target
from fuzzer.project import Project
from fuzzer.setup.founding import found_campaign
from fuzzer.setup.profiling import load_or_fit
from fuzzer.setup.resuming import reload_target
from fuzzer.setup.subject import load_subject
from fuzzer.store import lock
from fuzzer.store.campaign import read_campaign, refuse_existing
from fuzzer.store.records import Budget, Status
from mutators import MutatorError

OnProgress = Callable[[Status], None]

_log = logging.getLogger("tracefuzz")
_DEFAULT_BUDGET = Budget(seconds=60.0)


def run(
    config: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    executions: int | None = None,
    time: float | str | None = None,
    until: Mapping[str, Any] | None = None,
    workers: int | None = None,
    seed: int | None = None,
    strategy: str | None = None,
    address: str | None = None,
    set: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Status:
    """Runs a new campaign in the folder `out`, and returns its final figures.

    `config` is a campaign.yaml or a mapping of its keys; `set` overrides keys, which may be dotted. Without
    any budget the campaign runs for a minute. `until` gives further reasons to stop: `faults`, `coverage` or
    `plateau`. `on_progress` is called after every commit.
    """
    folder = Path(out)
    options = _given(until=until, workers=workers, seed=seed, strategy=strategy)
    if executions is not None or time is not None:
        options |= {"executions": executions, "time": time}  # Both, so that the file's budget does not linger.
    project = Project(*read_config(config, {**(set or {}), **options}))
    _require_workers(project.config, address)
    refuse_existing(folder)
    with as_user_errors():
        subject = load_subject(project)
        abstraction = load_or_fit(subject)
        found_campaign(folder, subject, abstraction, lambda *names: _budget(project.config, *names) or _DEFAULT_BUDGET)
    return _fuzz(folder, subject.target, None, address, on_progress)


def resume(
    campaign: str | Path,
    *,
    executions: int | None = None,
    time: float | str | None = None,
    until: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str | None = None,
    address: str | None = None,
    on_progress: OnProgress | None = None,
) -> Status:
    """Finishes a campaign's budget or, with `executions` or `time`, runs that much more."""
    folder, settings = Path(campaign), _given(workers=workers, device=device)
    limits = validate(Limits, _given(executions=executions, time=time, until=until, **settings), "the options")
    so_far = status(folder)
    more = _budget(limits, so_far.guide, so_far.coverage)
    if so_far.is_spent and more is None:
        _log.warning("The campaign has spent its budget. Give --executions or --time to run more.")
        return status(folder)
    lock.acquire(folder).close()  # Before the slow start, rather than after it.
    target = reload_target(folder, settings)
    _require_workers(target.project.config, address)
    return _fuzz(folder, target, more, address, on_progress)


@contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except (AbstractionError, MutatorError) as error:
        raise UserError(str(error)) from error


def _fuzz(folder: Path, target: Target, more: Budget | None, address: str | None, report: OnProgress | None) -> Status:
    config = target.project.config
    if config.workers == 0:
        crew = crew_in_this_process(folder, target)
    else:
        from fuzzer.cluster.crew import crew_on_ray

        _log.info("Starting Ray..." if address is None else f"Joining Ray at {address}...")
        with read_campaign(folder) as campaign:
            manifest = campaign.manifest()
        weights = sum(weight.nbytes for weight in target.models.parameters())
        needs = Needs(weights + len(manifest.seeds) * manifest.sizes.input_bytes, target.fewest_threads)
        crew = crew_on_ray(folder, config, address, needs)
        # The first worker needs this GPU's memory.
        target.models.cpu()
        torch.cuda.empty_cache()
    with crew as members:
        drive(members, target.project.root, more, report or (lambda _: None))
    return status(folder)


def _require_workers(limits: Limits, address: str | None) -> None:
    if address is not None and limits.workers == 0:
        raise UserError("--workers 0 runs without Ray, so it cannot use --address. Give --workers 1 or more.")


def _budget(limits: Limits, guide: Sequence[str], recorded: Collection[str]) -> Budget | None:
    goals = limits.until
    coverage = dict.fromkeys(guide, goals.coverage) if isinstance(goals.coverage, float) else goals.coverage or {}
    if unknown := [name for name in coverage if name not in recorded]:
        raise UserError(
            f"'until.coverage' names {unknown[0]!r}, which is not recorded. They are: {', '.join(recorded)}."
        )
    budget = Budget(limits.executions, limits.time, goals.faults, coverage, goals.plateau)
    return None if budget == Budget() else budget


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
