"""The report, as Chromium shows it."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_sample_image

import fuzzer
from fuzzer.reporting.likeness import fsim, hash_similarity
from fuzzer.reporting.words import recipe_in_words
from tests.support import ROOT, add_code, cli_json, run
from tests.test_shrinking import planted

MARKUP = '</script><img src=x onerror="document.title=1">$\\x{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a report, and makes sure that it asks for nothing else and raises no error."""
    page, troubles = browser.new_context(offline=True).new_page(), []
    page.on(
        "request",
        lambda request: request.url.startswith("data:") or request.is_navigation_request() or troubles.append(request),
    )
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))

    def visit(campaign):
        page.goto(f"file://{fuzzer.report(campaign).path}")
        return page

    yield visit
    assert not troubles


def test_it_opens_with_the_answer_and_its_gallery_filters_and_sorts(toy, out, visit):
    status = run(toy, out, 4000, shrink=0.1, criteria={"bc": None, "sc": None})
    page = visit(out)
    assert page.inner_text("h1") == f"{status.seeds_broken} of {status.seeds} originals broke"
    assert "had not levelled off" in page.inner_text(".lead") and "not the model's error rate" in page.inner_text(
        "main"
    )

    def shown(field):
        return page.locator("article:visible").evaluate_all(f"cards => cards.map(card => card.dataset.{field})")

    while page.is_visible("#more"):
        page.click("#more")
    ranks = [(-int(natural), float(size)) for natural, size in zip(shown("natural"), shown("distance"), strict=True)]
    assert ranks == sorted(ranks) and len(ranks) == status.faults
    assert sum(int(cell or 0) for cell in page.locator(".confusion td").all_inner_texts()) == status.faults
    page.select_option("[name=operator]", "rotate")
    page.select_option("[name=order]", "seed")
    assert shown("seed") == sorted(shown("seed"), key=int) and all("rotate" in each for each in shown("operators"))
    page.select_option("[name=label]", label := shown("label")[0])
    assert set(shown("label")) == {label}
    titles = set(page.locator(".charts h3").all_inner_texts())
    assert {"Abstract states", "Radius curve", "Where traces part", "BC by step", "SC by step"} < titles
    assert f"{(status.failures - status.shrunk) / 4000:.2%}" in page.inner_text(".measures")

    *_, only = page.locator("article:visible code").first.inner_text().split()
    assert fuzzer.replay(out, only=[only]).remaining == 1


def test_markup_stays_text(tmp_path, out, visit):
    for label, name in (("calm", "a"), ("<i>cross", '<img src=x onerror="alert(1)">')):
        (tmp_path / "texts" / label).mkdir(parents=True)
        (tmp_path / "texts" / label / f"{name}.txt").write_text(
            f"wonderful things {MARKUP}" * (label != "calm") or "fine"
        )
    excess = "excess = lambda texts: torch.tensor([0.5 - ('wonderful' in text) for text in texts])"
    run(planted(tmp_path, "text", "texts", excess), out, 200)
    page = visit(out)
    card = page.locator("article").inner_text()
    assert MARKUP in card and "<i>cross" in card and '<img src=x onerror="alert(1)">.txt' in card
    assert page.locator("article img, article i").count() == 0 and page.inner_text("del") == "wonderful"


@pytest.mark.parametrize(
    ("name", "settings", "selector"),
    [
        ("spoken_digits", {}, "audio"),
        ("molecules", {}, "img[src^='data:image/svg']"),
        ("actions", {"mutation.contrast": [0.05, 1.1], "mutation.operators": ["contrast"]}, ".video img"),
        ("tumours", {"mutation.radius": 1}, ".rows td"),
    ],
)
def test_other_kinds_are_shown_and_replayed_from_their_exports(shared, out, visit, name, settings, selector):
    status = run(ROOT / f"examples/{name}.yaml", out, 300, **settings)
    element = visit(out).locator(f"article {selector}").first
    element.scroll_into_view_if_needed()
    assert element.evaluate("async e => { await (e.decode?.() ?? e.play?.()); return e.duration ?? e.offsetWidth }") > 0
    assert fuzzer.replay(fuzzer.export(out, out / "faults").path).failing == status.stored


def test_a_running_campaign_one_with_no_fault_and_one_too_large_to_show(toy, out, tmp_path, monkeypatch):
    def look(status):
        pages.append(fuzzer.report(out) and (out / "report.html").read_text()) if not pages else None

    pages = []
    add_code(toy, "def raising(x):\n    assert x.mean((1, 2, 3)).max() < 0.38, 'too <bright>'\n    return x")
    settings = {"preprocess": "model.py:raising", "train": None}
    status = fuzzer.run(toy, out, executions=1500, workers=0, on_progress=look, set=settings)
    assert "still running" in pages[0] and "No fault was found" in pages[0]
    shutil.rmtree(toy.parent)
    assert (
        cli_json("report", out)["shown"] == status.faults and "too &lt;bright&gt;" in (out / "report.html").read_text()
    )
    monkeypatch.setattr("fuzzer.reporting.page._MOST_BYTES_OF_CARDS", 20_000)
    shown = fuzzer.report(out).shown
    assert 0 < shown < 20 and f"{status.faults - shown} faults, the largest" in (out / "report.html").read_text()


def test_likeness_falls_as_an_image_is_spoilt():
    photo = Image.fromarray(load_sample_image("china.jpg")).resize((192, 128))
    blurred = [np.moveaxis(np.asarray(photo.filter(ImageFilter.GaussianBlur(radius))), -1, 0) for radius in (0, 1, 4)]
    same, slight, heavy = (fsim(blurred[0], image) for image in blurred)
    assert same == pytest.approx(1) and 0.95 > slight > 0.7 > heavy > 0.3
    assert hash_similarity(blurred[0], blurred[1]) > 0.9 and hash_similarity(blurred[0], 255 - blurred[0]) < 0.1


def test_recipes_in_words():
    assert recipe_in_words({"rotate": 12.04, "pixels": 3}) == "rotate 12 degrees, 3 pixels changed"
    assert recipe_in_words({"rotate": "left", "my_own": 2}) == "rotate left, my own 2"
