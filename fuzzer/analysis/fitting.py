"""Fits a detector's scorer to a project's benign data, and sets its threshold on some that was held out."""

import logging
import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from scipy.stats import binom

from abstraction import Trace
from abstraction.detection import References, StepGaussians
from abstraction.detection.detector import threshold_for
from abstraction.detection.gaussians import Seen
from fuzzer.analysis.bench import Bench
from fuzzer.analysis.inputs import Subset
from fuzzer.analysis.watching import Watcher
from fuzzer.data.source import Source
from fuzzer.errors import UserError
from fuzzer.setup.subject import Subject

_log = logging.getLogger("tracefuzz")
_HELD_OUT, _MOST_HELD_OUT = 0.2, 0.5
_FEWEST_FOR_CLASSIFIER = 100
_UNLIKELY = 0.01


class Fit(NamedTuple):
    scorer: StepGaussians | References
    threshold: float
    fitted_on: int
    calibrated_on: int


def fit_gaussians(subject: Subject, watcher: Watcher, false_alarms: float, calibrate: Source | None) -> Fit:
    fitting, held_out = _split(subject, 0 if calibrate else math.ceil(1 / false_alarms))
    if calibrate is None:
        threshold_for(torch.zeros(len(held_out.rows)), false_alarms)  # Its refusal should come before the long part.
    scorer = StepGaussians.fit(lambda: _seen(watcher, fitting))
    scorer, scores = scorer.calibrated(_seen(watcher, calibrate or held_out))
    if calibrate is None and "train" in subject.sources:
        unseen = torch.cat([scorer.score(seen) for seen in _seen(watcher, subject.sources["seeds"])])
        if _are_too_many(int((unseen > threshold_for(scores, false_alarms)).sum()), len(unseen), false_alarms):
            _log.warning("The model treats 'train' unlike the seeds, so the threshold is set on those.")
            scores = unseen
    return Fit(scorer, threshold_for(scores, false_alarms), len(fitting.rows), len(scores))


def fit_references(subject: Subject, watcher: Watcher, measure: Any, attacked: Source, calibrate: Source | None) -> Fit:
    fitting, held_out = _split(subject, 0 if calibrate else _FEWEST_FOR_CLASSIFIER)
    references = _references(subject, measure, watcher, fitting if subject.project.config.oracle == "classes" else None)
    benign, adversarial = (watcher.similarities(references, source) for source in (calibrate or held_out, attacked))
    return Fit(references.trained(benign, adversarial), 0.5, len(fitting.rows), len(benign))


def _split(subject: Subject, fewest_held: int) -> tuple[Subset, Subset]:
    """What to fit to, and what to hold out: nothing, if `fewest_held` is 0."""
    benign = subject.sources.get("train", subject.sources["seeds"])
    count = sum(1 for _ in benign.labels(subject.project.config))
    held = fewest_held and min(max(int(_HELD_OUT * count), fewest_held), int(_MOST_HELD_OUT * count))
    # Drawn by position, so that data which is sorted by class is held out evenly.
    order = sorted(range(count), key=lambda position: zlib.crc32(str(position).encode()))
    _log.info(f"Fitting to {count - held:,} inputs of {benign.name}...")
    return Subset(benign, order[held:]), Subset(benign, order[:held])


def _are_too_many(flagged: int, inputs: int, false_alarms: float) -> bool:
    """A model that has overfitted gives its training data unusually typical traces, held out from the fit or not."""
    return bool(binom.sf(flagged - 1, inputs, false_alarms) < _UNLIKELY)


def _seen(watcher: Watcher, source: Source) -> Iterator[Seen]:
    return (seen for _, seen, _ in watcher.watch(source))


def _references(subject: Subject, measure: Any, watcher: Watcher, benign: Source | None) -> References:
    abstraction, device = Bench(subject).abstraction, subject.target.device
    if measure == "ttsim" and not len(abstraction.chain.transitions):
        raise UserError("This model's trace is a single step, so it has no transitions to compare. Use --method stsim.")
    nothing = torch.zeros(0, 1, len(abstraction.components), dtype=torch.int64, device=device)
    references = References.of(abstraction, measure, Trace(nothing), nothing[:, 0, 0])
    for seen in _seen(watcher, benign) if benign else ():
        assert seen.logits is not None
        paths = Trace.concatenate([references.paths, references.path(seen.trace)])
        references = References.of(abstraction, measure, paths, torch.cat([references.classes, seen.logits.argmax(1)]))
    return references
