"""A model with its abstraction and criteria, ready to measure inputs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack

from abstraction import CRITERIA, AbstractionError, Criterion, Trace
from abstraction.criteria import DEEPSTELLAR
from abstraction.suites import incidence
from fuzzer import parts
from fuzzer.analysis.inputs import open_inputs, run_source
from fuzzer.config import read_config
from fuzzer.data.source import Block, Source
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Reading
from fuzzer.project import Project
from fuzzer.setup.probe import allow_for_neurons
from fuzzer.setup.profiling import load_or_fit, try_profiling
from fuzzer.setup.subject import Subject, load_subject

_log = logging.getLogger("tracefuzz")
# Only a few seeds are needed, to learn how the model runs; but without 'train' they make the profile.
_LITTLE_WORK = 1e9


def subject_for_analysis(config: str | Path | Mapping[str, Any], settings: Mapping[str, Any] | None) -> Subject:
    project = Project(*read_config(config, settings or {}))
    return load_subject(project, _LITTLE_WORK if project.config.train else np.inf)


class Bench:
    def __init__(self, subject: Subject, criteria: Sequence[str] | None = ()) -> None:
        """`criteria` are measured beside those that the configuration names. None is all that the model allows."""
        names = _possible_criteria(subject) if criteria is None else criteria
        subject.target.project = subject.project.changed(
            criteria=dict.fromkeys(names) | subject.project.config.criteria
        )
        if any(criterion.signal == "neurons" for criterion in parts.uncalibrated_criteria(subject.project).values()):
            with torch.inference_mode(), full_precision():
                allow_for_neurons(subject.runner, subject.mutator.originals)
        try_profiling(subject)
        self.subject, self.abstraction = subject, load_or_fit(subject)

    @cached_property
    def criteria(self) -> dict[str, Criterion]:
        with torch.inference_mode():
            return parts.build_criteria(self.subject.project, self.abstraction)

    def open(self, name: str | Path) -> Source:
        return open_inputs(self.subject.project, name, self.subject.form)

    def tables(self, source: Source, names: Sequence[str]) -> Iterator[tuple[Block, dict[str, csr_array]]]:
        """For each block, by criterion, which input reaches which feature."""
        for block, features in self._features(source, names):
            yield block, {name: incidence(rows, len(self.criteria[name].weights)) for name, rows in features.items()}

    def table(self, source: Source, names: Sequence[str]) -> csr_array:
        """Of all the inputs, with those criteria's features side by side; only those that have weight."""
        rows = (
            hstack([tables[name][:, self.weights(name) > 0] for name in names])
            for _, tables in self.tables(source, names)
        )
        return vstack(list(rows), format="csr")

    def reached(self, source: Source) -> tuple[int, dict[str, Any]]:
        """The number of inputs, and by criterion a mask of the features that any of them reaches."""
        masks = {
            name: torch.zeros(len(c.weights) + 1, dtype=torch.bool, device=c.weights.device)
            for name, c in self.criteria.items()
        }
        count = 0
        for block, features in self._features(source, list(self.criteria)):
            count += len(block.labels)
            for name, rows in features.items():
                masks[name][rows] = True
        return count, {name: mask[:-1].cpu().numpy() for name, mask in masks.items()}

    def shares(self, reached: Mapping[str, Any]) -> dict[str, float]:
        return {
            name: round(float(self.weights(name)[mask].sum() / (self.weights(name).sum() or 1)), 9)
            for name, mask in reached.items()
        }

    def weights(self, name: str) -> Any:
        return self.criteria[name].weights.double().cpu().numpy()

    def paths(self, source: Source) -> Trace:
        runs = run_source(self.subject.runner, self.subject.sizes, source, [Reading("h", self.abstraction.project)])
        return Trace.concatenate([self.abstraction.locate(execution.summaries[0]).to("cpu") for _, execution in runs])

    def _features(self, source: Source, names: Sequence[str]) -> Iterator[tuple[Block, dict[str, torch.Tensor]]]:
        wanted = {name: Reading(self.criteria[name].signal, self.criteria[name].summarise) for name in names}
        readings = list(dict.fromkeys(wanted.values()))
        for block, execution in run_source(self.subject.runner, self.subject.sizes, source, readings):
            with torch.inference_mode():
                found = {
                    name: self.criteria[name].features(execution.summaries[readings.index(wanted[name])])
                    for name in names
                }
            yield block, found


def _possible_criteria(subject: Subject) -> list[str]:
    signals = {name: "h" if name in DEEPSTELLAR else make().signal for name, make in CRITERIA.items()}
    shown = set()
    for signal in set(signals.values()):
        with suppress(AbstractionError):
            subject.target.run(subject.runner.example, [signal])
            shown.add(signal)
    if left_out := [name for name, signal in signals.items() if signal not in shown]:
        _log.info(f"Left out, because this model does not show what they read: {', '.join(left_out)}.")
    return [name for name in signals if name not in left_out]
