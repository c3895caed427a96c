"""Runs stored failures again, against the same model or a new one."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import junitparser
from msgspec import Struct

from fuzzer.config import read_config
from fuzzer.errors import UserError
from fuzzer.gate.marks import Mark, Marks, is_error, mark_of, read_marks
from fuzzer.gate.rerun import Outcome, rerun
from fuzzer.gate.suite import Case, Suite, open_suite, select
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project, from_here
from fuzzer.reporting.words import answer_in_words, recipe_in_words
from fuzzer.writing import write_whole

# XML has no way to write these, not even escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class ReplayedFault(Struct):
    name: str
    state: Literal["fixed", "remains", "invalid", "accepted"]
    tested: int
    failing: int
    """Its failures that still fail, in whatever way, and are not marked."""
    detail: str


class Replay(Struct):
    tested: int
    failing: int
    passed: bool
    """Something was tested, and nothing fails that is not marked."""
    fixed: int
    remaining: int
    marked: int
    faults: list[ReplayedFault]

    def __bool__(self) -> bool:
        return self.passed


def replay(
    campaign: str | Path,
    *,
    model: str | Path | None = None,
    junit: str | Path | None = None,
    only: Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
) -> Replay:
    """`campaign` may also be an exported folder. `model` is `file.py:function`, or a safetensors file of weights.

    `only` names faults, or single failures by their numbers.
    """
    folder = Path(campaign)
    if junit is not None and Path(junit).suffix.lower() != ".xml":
        raise UserError(f"JUnit results are XML, so they cannot be {junit}. Give a name such as junit.xml.")
    with open_suite(folder) as suite:
        cases, marks = select(suite, only, folder) if only else suite.cases, read_marks(folder)
        settings = {**suite.setting.config, "seeds": ""}
        project = Project(
            read_config(settings, {**_model_settings(model), **(set or {})})[0], suite.root, suite.workdir
        )
        outcomes = rerun(Target(project, choose_device(project.config.device)), suite.setting, cases) if cases else ()
        by_fault = defaultdict(list)
        for case, outcome in zip(cases, outcomes, strict=True):
            by_fault[case.fault].append((case, outcome))
    faults = [_summed_up(name, tried, marks, suite) for name, tried in by_fault.items()]
    failing, states = sum(fault.failing for fault in faults), [fault.state for fault in faults]
    fixed, remaining = states.count("fixed"), states.count("remains")
    result = Replay(
        len(cases), failing, bool(cases) and not failing, fixed, remaining, len(faults) - fixed - remaining, faults
    )
    if junit is not None:
        write_whole(Path(junit), _as_junit(result, folder))
    return result


def _model_settings(model: str | Path | None) -> dict[str, Any]:
    if model is None:
        return {}
    if str(model).endswith(".safetensors"):
        return {"weights": str(Path(model).absolute())}
    if ":" not in str(model):
        raise UserError(f"--model is file.py:function, or weights in a .safetensors file, and {model} is neither.")
    return {"model": from_here(str(model)), "weights": None, "probabilities": None}


def _summed_up(name: str, tried: list[tuple[Case, Outcome]], marks: Marks, suite: Suite) -> ReplayedFault:
    def mark_for(case: Case, outcome: Outcome) -> Mark | None:
        """Living with a wrong answer does not mean living with an exception or a NaN."""
        return None if outcome.error and not is_error(name) else mark_of(marks, name, case.number)

    failing = [(case, outcome, mark_for(case, outcome)) for case, outcome in tried if outcome.fails]
    unmarked = [(case, outcome) for case, outcome, mark in failing if mark is None]
    if unmarked:
        (case, outcome), classes = unmarked[0], suite.setting.config.get("classes")
        expected = answer_in_words(suite.setting.originals[case.seed].label, classes)
        answer = answer_in_words(outcome.predicted, classes)
        wrong = (
            f"gives {answer}, but the oracle fails it"
            if answer == expected
            else f"gives {answer} in place of {expected}"
        )
        got = outcome.error or outcome.doubt or wrong
        return ReplayedFault(name, "remains", len(tried), len(unmarked), f"{recipe_in_words(case.recipe)}: {got}")
    mark = failing[0][2] if failing else None
    return ReplayedFault(name, mark.verdict if mark else "fixed", len(tried), 0, mark.note if mark else "")


def _as_junit(result: Replay, folder: Path) -> bytes:
    def text(value: str) -> str:
        return _NOT_XML.sub("\ufffd", value)

    suite = junitparser.TestSuite("tracefuzz")
    cases = [junitparser.TestCase(f"fault {fault.name}", text(folder.absolute().name)) for fault in result.faults]
    for case, fault in zip(cases, result.faults, strict=True):
        if fault.state == "remains":
            case.result = [junitparser.Failure(text(fault.detail))]
        elif fault.state != "fixed":
            case.result = [junitparser.Skipped(text(f"{fault.state}: {fault.detail}".rstrip(": ")))]
    if not cases:
        cases = [junitparser.TestCase("something was tested", text(folder.absolute().name))]
        cases[0].result = [junitparser.Failure("There are no stored failures to run.")]
    suite.add_testcases(cases)
    report = junitparser.JUnitXml()
    report.add_testsuite(suite)
    report.update_statistics()
    return report.tostring()
