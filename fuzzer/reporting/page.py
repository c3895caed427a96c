"""Puts the report together, within a limit on its size."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fuzzer.gate.marks import ERRORS, Marks, mark_of, read_marks
from fuzzer.reporting.charts import charts
from fuzzer.reporting.digest import Digest, Fault
from fuzzer.reporting.exhibits import exhibit, text_diff
from fuzzer.reporting.words import answer_in_words, operator_in_words, recipe_in_words
from fuzzer.store import lock
from fuzzer.store.campaign import present_campaign
from fuzzer.store.records import Test, unpack

_MOST_CARDS, _MOST_BYTES_OF_CARDS, _MOST_SCORES = 1000, 15_000_000, 3


class Page(NamedTuple):
    html: str
    faults: int
    shown: int


def render(folder: Path) -> Page:
    templates = Environment(loader=PackageLoader(__package__, "templates"), autoescape=True, undefined=StrictUndefined)
    templates.filters["n"] = "{:,}".format
    with present_campaign(folder) as reader:
        digest = Digest(reader)
        cards = list(_cards(templates, digest, read_marks(folder), folder))
        html = templates.get_template("page.html").render(
            name=folder.absolute().name,
            digest=digest,
            status=digest.status,
            config=digest.manifest.config,
            is_running=lock.is_held(folder),
            folder=shlex.quote(str(folder)),
            cards=cards,
            labels=sorted({digest.label(fault.test.origin) for fault in digest.faults[: len(cards)]}),
            charts=list(charts(digest)),
            measures=digest.measures(),
        )
    return Page(html, len(digest.faults), len(cards))


def _cards(templates: Environment, digest: Digest, marks: Marks, folder: Path) -> Iterator[Markup]:
    template, room = templates.get_template("card.html"), _MOST_BYTES_OF_CARDS
    for fault in digest.faults[:_MOST_CARDS]:
        card = template.render(_card(digest, fault, marks, folder))
        room -= len(card.encode(errors="replace"))
        if room < 0:
            return
        yield Markup(card)


def _card(digest: Digest, fault: Fault, marks: Marks, folder: Path) -> dict[str, Any]:
    test, manifest = fault.test, digest.manifest
    original, seed = digest.originals[test.origin], manifest.seeds[test.origin]
    inputs = (unpack(digest.reader.input(number)) for number in (test.origin, fault.number))
    is_transcript = isinstance(test.output, str) and test.predicted is not None
    return {
        "fault": fault,
        "test": test,
        "seed": seed,
        "label": digest.label(test.origin),
        "predicted": ERRORS.get(test.outcome or 0) or answer_in_words(test.predicted, digest.classes),
        "medium": manifest.form.medium,
        "exhibit": exhibit(next(inputs), next(inputs), manifest.form),
        "recipe": recipe_in_words(test.recipe),
        "operators": "|".join(map(operator_in_words, test.recipe)),
        "outputs": [_output_in_words(each, digest) for each in (original, test)],
        "transcript": text_diff(str(original.output), str(test.output)) if is_transcript else None,
        "delta": ", ".join(f"{name} +{len(features):,}" for name, features in test.delta.items()),
        "parting": digest.parting(test),
        "steps": original.path.shape[0],
        "mark": mark_of(marks, fault.name, fault.number),
        "command": shlex.join(["tracefuzz", "replay", str(folder), "--only", fault.name]),
    }


def _output_in_words(test: Test, digest: Digest) -> str:
    output, config = unpack(test.output), digest.manifest.config
    if test.predicted is None:
        return test.error or "not finite"
    if isinstance(output, str) or config["oracle"] != "classes" or config.get("peers"):
        return answer_in_words(test.predicted, digest.classes)
    if len(output) == 1:
        return f"{answer_in_words(test.predicted, digest.classes)} (score {output[0]:.3g})"
    are_shares = output.min() >= 0 and abs(output.sum() - 1) < 1e-3
    shares = output if are_shares else np.exp(output - output.max()) / np.exp(output - output.max()).sum()
    likeliest = [int(place) for place in np.argsort(-shares)[:_MOST_SCORES]]
    shown = likeliest[:1] + [place for place in likeliest[1:] if shares[place] >= 0.01]
    return ", ".join(f"{answer_in_words(place, digest.classes)} ({shares[place]:.0%})" for place in shown)
