"""Starting and resuming a campaign."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fuzzer import parts
from fuzzer.commands.status import status
from fuzzer.config import Limits, read_config, validate
from fuzzer.engine.loop import OnProgress, fuzz_in_this_process
from fuzzer.errors import UserError
from fuzzer.model.target import Target
from fuzzer.parts import as_user_errors
from fuzzer.project import Project
from fuzzer.setup.founding import found_campaign
from fuzzer.setup.profiling import load_or_fit, try_profiling
from fuzzer.setup.resuming import reload_target
from fuzzer.setup.subject import load_subject
from fuzzer.shipment import Shipment, hosted_folder
from fuzzer.store import lock
from fuzzer.store.campaign import read_campaign, refuse_existing
from fuzzer.store.records import Budget, Status

if TYPE_CHECKING:
    from fuzzer.cluster.crew import Crew
    from fuzzer.cluster.remote import HeadNode

_log = logging.getLogger("tracefuzz")
_DEFAULT_BUDGET = Budget(seconds=60.0)
_FOR_SHRINKING = 2000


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
    detach: bool = False,
    set: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Status:
    """Runs a new campaign in the folder `out`, and returns its final figures.

    `config` is a campaign.yaml or a mapping of its keys; `set` overrides keys, which may be dotted. Without
    any budget the campaign runs for a minute. `until` gives further reasons to stop: `faults`, `coverage` or
    `plateau`. With `detach`, it returns as soon as the cluster at `address` has set the campaign up.
    """
    options = _given(until=until, workers=workers, seed=seed, strategy=strategy)
    if executions is not None or time is not None:
        options |= {"executions": executions, "time": time}  # Both, so that the file's budget does not linger.
    project, report = Project(*read_config(config, {**(set or {}), **options})), on_progress or _ignore
    address, folder = _cluster_for(address, project.config.workers, detach), Path(out)
    if _is_ray_job():
        # Ray removes a job's folder, so neither the store nor the files that `resume` needs can stay there.
        folder = hosted_folder(folder)
        _log.info(f"This is a Ray job, so the campaign is in {folder}.")
        project = Shipment(project, with_data=True).kept_here() if _is_temporary(project.root) else project
    with _head_node(address) as head:
        if head is None or (head.is_here and not detach):
            return start(project, folder, address, report)
        from fuzzer.cluster.hosted import Order

        project, folder = (project, folder.absolute()) if head.is_here else (head.send(project), head.find(out))
        order = Order(str(folder), project.config.model_dump(mode="json"), (str(project.root), str(project.workdir)))
        return head.follow(order, detach, report)


def start(project: Project, folder: Path, address: str | None, on_progress: OnProgress) -> Status:
    """`run`, on the machine that is to hold the store."""
    refuse_existing(folder)
    with as_user_errors():
        subject = load_subject(project, device=project.config.own_device(address is not None))
        try_profiling(subject)
        _budget(project.config, (), parts.criterion_factories(subject.project))
        with _crew(folder, subject.target, address, len(subject.seeds) * subject.sizes.input_bytes) as crew:
            abstraction = load_or_fit(subject, crew.spread if crew and crew.outnumbers_driver else None)
            found_campaign(folder, subject, abstraction, lambda *n: _budget(project.config, *n) or _DEFAULT_BUDGET)
            return _fuzz(folder, subject.target, crew, None, on_progress)


def resume(
    campaign: str | Path,
    *,
    executions: int | None = None,
    time: float | str | None = None,
    until: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str | None = None,
    gpus_per_worker: float | None = None,
    timeout: float | str | None = None,
    batch_size: int | None = None,
    address: str | None = None,
    detach: bool = False,
    on_progress: OnProgress | None = None,
) -> Status:
    """Finishes a campaign's budget or, with `executions`, `time` or `until`, runs that much more."""
    settings = _given(
        workers=workers, device=device, gpus_per_worker=gpus_per_worker, timeout=timeout, batch_size=batch_size
    )
    options = _given(executions=executions, time=time, until=until, **settings)
    limits, report = validate(Limits, options, "the options"), on_progress or _ignore
    settings = limits.model_dump(include=set(settings))
    address = _cluster_for(address, workers, detach)
    with _head_node(address) as head:
        folder = head.find(campaign) if head else hosted_folder(campaign) if _is_ray_job() else Path(campaign)
        if head is not None and (detach or not head.is_here):
            from fuzzer.cluster.hosted import Order

            return head.follow(Order(str(folder), options), detach, report)
        so_far = status(folder)
        more = _budget(limits, so_far.guide, so_far.coverage)
        if so_far.is_spent and more is None:
            _log.warning("The campaign has spent its budget. Give --executions or --time to run more.")
            return so_far
        lock.acquire(folder).close()  # Before the slow start, rather than after it.
        with read_campaign(folder) as reader:
            manifest = reader.manifest()
        if address is not None and workers is None and manifest.config["workers"] == 0:
            settings["workers"] = None
        target = reload_target(folder, settings, is_driver_only=address is not None)
        with _crew(folder, target, address, len(manifest.seeds) * manifest.sizes.input_bytes) as crew:
            return _fuzz(folder, target, crew, more, report)


def shrink(
    campaign: str | Path, *, executions: int | None = None, workers: int = 0, on_progress: OnProgress | None = None
) -> Status:
    """Shrinks every fault's smallest failure further, with `executions` in all: by default, 2,000 for each fault."""
    folder, limits = Path(campaign), validate(Limits, _given(executions=executions, workers=workers), "the options")
    allowance = limits.executions or _FOR_SHRINKING * status(folder).faults
    if allowance:
        lock.acquire(folder).close()
        target = reload_target(folder, {"workers": workers})
        with _crew(folder, target, None, 0) as crew:
            _fuzz(folder, target, crew, None, on_progress or _ignore, allowance)
    return status(folder)


def _fuzz(
    folder: Path,
    target: Target,
    crew: "Crew | None",
    more: Budget | None,
    on_progress: OnProgress,
    shrinking: int | None = None,
) -> Status:
    if crew is None:
        fuzz_in_this_process(folder, target, more, on_progress, shrinking)
    else:
        crew.fuzz(folder, more, on_progress, shrinking)
    return status(folder)


def _crew(folder: Path, target: Target, address: str | None, seed_bytes: int) -> "AbstractContextManager[Crew | None]":
    if target.project.config.workers == 0:
        return nullcontext()
    from fuzzer.cluster.crew import crew_on_ray

    _log.info("Starting Ray..." if address is None else "Starting the workers...")
    return crew_on_ray(folder.absolute().name, target, address, seed_bytes)


def _head_node(address: str | None) -> "AbstractContextManager[HeadNode | None]":
    if address is None:
        return nullcontext()
    from fuzzer.cluster.remote import head_node

    _log.info(f"Joining Ray at {address}...")
    return head_node(address)


def _cluster_for(address: str | None, workers: int | None, detach: bool) -> str | None:
    if address is not None and workers == 0:
        raise UserError("--workers 0 runs without Ray, so it cannot use --address. Give --workers 1 or more.")
    if address is None and detach:
        raise UserError("--detach leaves a campaign to a cluster. Give its --address.")
    return "auto" if address is None and workers != 0 and _is_ray_job() else address


def _is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _is_temporary(folder: Path) -> bool:
    return "runtime_resources" in folder.parts


def _budget(limits: Limits, guide: Sequence[str], recorded: Collection[str]) -> Budget | None:
    goals = limits.until
    coverage = dict.fromkeys(guide, goals.coverage) if isinstance(goals.coverage, float) else goals.coverage or {}
    if unknown := [name for name in coverage if name not in recorded]:
        raise UserError(f"'until.coverage' names {unknown[0]!r}, and only these can be reached: {', '.join(recorded)}.")
    budget = Budget(limits.executions, limits.time, goals.faults, coverage, goals.plateau)
    return None if budget == Budget() else budget


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _ignore(status: Status) -> None:
    pass
