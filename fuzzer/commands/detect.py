"""Fitting a detector of adversarial inputs, and scoring inputs with it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec

from abstraction.detection import Detector, References
from abstraction.detection.detector import Answers, Facts, Method
from fuzzer.analysis.bench import subject_for_analysis
from fuzzer.analysis.fitting import fit_gaussians, fit_references
from fuzzer.analysis.inputs import open_inputs
from fuzzer.analysis.watching import Watcher
from fuzzer.config import read_config, suggestion
from fuzzer.data.source import reading
from fuzzer.engine.pace import Pace
from fuzzer.errors import UserError
from fuzzer.model.runner import Runner
from fuzzer.model.target import Target, choose_device
from fuzzer.parts import as_user_errors
from fuzzer.project import Project, from_here
from fuzzer.setup.subject import Subject
from fuzzer.store.records import Batching, Form, Sizes, Value, pack, unpack
from fuzzer.writing import appearing_whole, require_free
from mutators import Batch

_FALSE_ALARMS = 0.01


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
        held_out = None if calibrate is None else open_inputs(project, calibrate, subject.form)
        if adversarial is None:
            fit = fit_gaussians(subject, watcher, false_alarms or _FALSE_ALARMS, held_out)
        else:
            attacked = open_inputs(project, adversarial, subject.form, "failures")
            fit = fit_references(subject, watcher, method, attacked, held_out)
    root, example = os.path.relpath(project.root.resolve(), folder.resolve()), pack(subject.runner.example.items()[0])
    settings = project.config.model_dump(mode="json", exclude_defaults=True)
    speak = speaking and (os.path.relpath(speaking, project.root) if os.path.isabs(speaking) else speaking)  # noqa: PTH117
    loading = _Loading(settings, root, subject.form, subject.runner.batching, subject.sizes, example, speak)
    chosen: Any = method
    facts = Facts(
        method=chosen,
        threshold=fit.threshold,
        weights=target.fingerprint(),
        layer=target.layer,
        answers=answers,
        has_postprocess=project.config.postprocess is not None,
        project=msgspec.to_builtins(loading),
    )
    with appearing_whole(folder) as partial:
        Detector(fit.scorer, facts).save(partial)
    return Fitted(str(folder), method, fit.threshold, fit.fitted_on, fit.calibrated_on)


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


def _answers(subject: Subject) -> Answers:
    if subject.project.config.oracle != "classes":
        return "other"
    return "probabilities" if subject.project.config.probabilities else "logits"
