"""Fitting a detector of adversarial inputs, and scoring inputs with it."""

import logging
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec
import torch
from scipy.stats import binom

from abstraction import Trace
from abstraction.detection import Detector, References, StepGaussians
from abstraction.detection.detector import Answers, Facts, Method, threshold_for
from abstraction.detection.gaussians import Seen
from fuzzer.analysis.bench import Bench, subject_for_analysis
from fuzzer.analysis.inputs import Subset, open_inputs
from fuzzer.analysis.watching import Watcher
from fuzzer.commands.folders import appearing_whole, require_free
from fuzzer.commands.run import as_user_errors
from fuzzer.config import read_config, suggestion
from fuzzer.data.source import Source, reading
from fuzzer.engine.pace import Pace
from fuzzer.errors import UserError
from fuzzer.model.runner import Runner
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project, from_here
from fuzzer.setup.subject import Subject
from fuzzer.store.records import Batching, Form, Sizes, Value, pack, unpack
from mutators import Batch

_log = logging.getLogger("tracefuzz")
_HELD_OUT, _MOST_HELD_OUT = 0.2, 0.5
_MOST_FOR_CLASSIFIER = 9000
_UNLIKELY = _FALSE_ALARMS = 0.01


class Fitted(msgspec.Struct):
    path: str
    method: str
    threshold: float
    fitted_on: int
    calibrated_on: int


class Scores(msgspec.Struct):
    scores: list[float]
    flagged: list[bool]
    threshold: float
    names: list[str | None]


class _Loading(msgspec.Struct):
    """What `detect score` needs in order to run the model."""

    config: dict[str, Any]
    root: str
    """From the detector's folder."""
    form: Form
    batching: Batching
    sizes: Sizes
    example: Value
    """An input that the model takes."""
    speak: str | None


def detect_fit(
    config: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    false_alarms: float | None = None,
    calibrate: str | Path | None = None,
    method: str = "gaussian",
    adversarial: str | Path | None = None,
    speak: str | None = None,
    set: Mapping[str, Any] | None = None,
) -> Fitted:
    """Fits a detector to the configuration's `train`, and writes it to the new folder `out`.

    The default method needs benign inputs only. Its threshold flags `false_alarms` (1%) of the inputs in `calibrate`,
    or else of a held-out part of `train`. DeepStellar's `stsim` and `ttsim` learn theirs from `adversarial` inputs.
    """
    folder = Path(out)
    require_free(folder)
    _require_options(method, false_alarms, adversarial, speak)
    false_alarms = false_alarms or _FALSE_ALARMS
    with as_user_errors():
        subject = subject_for_analysis(config, set)
        project, target = subject.project, subject.target
        if project.config.peers:
            raise UserError("A detector watches one model. Remove 'peers', as with --set 'peers=[]'.")
        answers = _answers(subject)
        if method != "gaussian" and project.config.oracle != ("transcripts" if speak else "classes"):
            raise UserError(
                f"{method} needs class scores; or transcripts, and a function that reads them aloud as --speak."
            )
        speaking = speak and from_here(speak)
        watcher = Watcher(subject.runner, subject.sizes, answers, project.load("speak", speaking) if speaking else None)
        benign = subject.sources.get("train", subject.sources["seeds"])
        count = sum(1 for _ in benign.labels(project.config))
        # Drawn by position, so that data which is sorted by class is held out evenly.
        order = sorted(range(count), key=lambda position: zlib.crc32(str(position).encode()))
        held = (
            0
            if calibrate is not None
            else min(max(int(_HELD_OUT * count), math.ceil(1 / false_alarms)), int(_MOST_HELD_OUT * count))
        )
        fitting = Subset(benign, order[held:])
        held_out = Subset(benign, order[:held]) if calibrate is None else open_inputs(project, calibrate, subject.form)
        _log.info(f"Fitting to {count - held:,} inputs of {benign.name}...")
        scorer: StepGaussians | References
        if method == "gaussian":
            if calibrate is None:
                threshold_for(torch.zeros(held), false_alarms)  # Its refusal should come before the long part.
            scorer, scores = StepGaussians.fit(lambda: _seen(watcher, fitting)).calibrated(_seen(watcher, held_out))
            threshold, held = threshold_for(scores, false_alarms), len(scores)
            if calibrate is None and "train" in subject.sources:
                unseen = torch.cat([scorer.score(seen) for seen in _seen(watcher, subject.sources["seeds"])])
                if _are_too_many(int((unseen > threshold).sum()), len(unseen), false_alarms):
                    _log.warning("The model treats 'train' unlike the seeds, so the threshold is set on those.")
                    threshold, held = threshold_for(unseen, false_alarms), len(unseen)
        else:
            assert adversarial is not None
            attacked = open_inputs(project, adversarial, subject.form, "failures")
            held_out = Subset(benign, order[: min(held, _MOST_FOR_CLASSIFIER)]) if calibrate is None else held_out
            scorer = _references(subject, method, watcher, None if speak else fitting)
            similarities = [watcher.similarities(scorer, source) for source in (held_out, attacked)]
            scorer, threshold, held = scorer.trained(*similarities), 0.5, len(similarities[0])
    root, example = os.path.relpath(project.root.resolve(), folder.resolve()), pack(subject.runner.example.items()[0])
    settings = project.config.model_dump(mode="json", exclude_defaults=True)
    speak = speaking and (os.path.relpath(speaking, project.root) if os.path.isabs(speaking) else speaking)  # noqa: PTH117
    loading = _Loading(settings, root, subject.form, subject.runner.batching, subject.sizes, example, speak)
    chosen: Any = method
    facts = Facts(
        method=chosen,
        threshold=threshold,
        weights=target.fingerprint(),
        layer=target.layer,
        answers=answers,
        has_postprocess=project.config.postprocess is not None,
        project=msgspec.to_builtins(loading),
    )
    with appearing_whole(folder) as partial:
        Detector(scorer, facts).save(partial)
    return Fitted(str(folder), method, threshold, len(fitting.rows), held)


def detect_score(detector: str | Path, inputs: str | Path, *, set: Mapping[str, Any] | None = None) -> Scores:
    """One score for each input, higher for more suspect. A campaign stands for its stored failures."""
    folder = Path(detector)
    with as_user_errors():
        with reading(f"the detector in {folder}", "Fit it with 'tracefuzz detect fit'."):
            loading = msgspec.convert(Detector.load(folder).facts.project, _Loading)
        project = Project(read_config(loading.config, set or {})[0], (folder / loading.root).resolve())
        source = open_inputs(project, inputs, loading.form, "failures")
        target = Target(project, choose_device(project.config.device))
        fitted = Detector.load(folder, target.device)
        fitted.require(target.model)
        example = Batch.of([unpack(loading.example)], target.device)
        target.place_lengths(example)
        target.trace(fitted.facts.layer, example)
        runner = Runner(
            target,
            example,
            loading.batching,
            Pace.of(loading.sizes, target.device.type, project.config.batch_size).chunk,
        )
        speak = project.load("speak", loading.speak) if loading.speak else None
        watcher, scorer = Watcher(runner, loading.sizes, fitted.facts.answers, speak), fitted.scorer
        scores: list[float] = []
        names: list[str | None] = []
        for block, seen, outputs in watcher.watch(source):
            more = (
                scorer.score(seen, watcher.spoken(scorer, outputs))
                if isinstance(scorer, References)
                else scorer.score(seen)
            )
            scores, names = scores + more.tolist(), names + block.names
    threshold = fitted.facts.threshold
    return Scores(scores, [score > threshold for score in scores], threshold, names)


def _require_options(method: str, false_alarms: float | None, adversarial: object, speak: object) -> None:
    if method not in get_args(Method):
        raise UserError(f"There is no method {method!r}. {suggestion(method, list(get_args(Method)))}")
    if method != "gaussian" and false_alarms is not None:
        raise UserError(f"{method}'s classifier sets its own threshold. Leave out --false-alarms, or --method.")
    if false_alarms is not None and not 0 < false_alarms < 1:
        raise UserError(f"--false-alarms is a share between 0 and 1, such as 0.01, and not {false_alarms:g}.")
    if method == "gaussian" and (adversarial or speak):
        raise UserError(
            "The default method needs neither --adversarial nor --speak. They go with --method stsim or ttsim."
        )
    if method != "gaussian" and adversarial is None:
        raise UserError(
            f"{method} learns from attacked inputs. Give --adversarial some, or a campaign that has failures."
        )


def _are_too_many(flagged: int, inputs: int, false_alarms: float) -> bool:
    """A model that has overfitted gives its training data unusually typical traces, held out from the fit or not."""
    return bool(binom.sf(flagged - 1, inputs, false_alarms) < _UNLIKELY)


def _answers(subject: Subject) -> Answers:
    if subject.project.config.oracle != "classes":
        return "other"
    return "probabilities" if subject.project.config.probabilities else "logits"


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
