"""A picture of originals beside their smallest failures."""

import textwrap
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from fuzzer.data.media.image import to_picture
from fuzzer.reporting.words import recipe_in_words
from fuzzer.store.campaign import read_campaign
from fuzzer.store.records import Test, unpack

_COLUMNS, _ROWS = 4, 3
_SIDE, _GAP, _MARGIN, _CAPTION, _TITLE = 112, 8, 24, 66, 44


def draw_failures(campaign: Path, path: Path) -> None:
    with read_campaign(campaign) as reader:
        seeds = reader.manifest().seeds
        # The mildest changes that could happen by themselves, of as many different digits as possible.
        ranked = sorted(reader.tests("failures"), key=lambda f: ("pixels" in f[1].recipe, f[1].distance))
        per_seed = list({test.origin: (number, test) for number, test in reversed(ranked)}.values())
        per_seed.sort(key=ranked.index)
        labels = [seeds[test.origin].label for _, test in per_seed]
        turns = [labels[:place].count(label) for place, label in enumerate(labels)]
        chosen = [per_seed[place] for place in sorted(range(len(labels)), key=turns.__getitem__)][: _COLUMNS * _ROWS]
        pairs = [(unpack(reader.input(test.origin)), unpack(reader.input(number)), test) for number, test in chosen]

    width, height = 2 * _SIDE + _GAP + _MARGIN, _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (_COLUMNS * width + _MARGIN, _ROWS * height + _TITLE + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    title = "Each digit that the model reads correctly (left) beside a mutant that it gets wrong (right)"
    pen.text((_MARGIN, 12), title if pairs else "No failures were found", "black", ImageFont.load_default(18))
    for place, (original, mutant, test) in enumerate(pairs):
        left, top = _MARGIN + place % _COLUMNS * width, _TITLE + place // _COLUMNS * height
        sides: Any = ((original, seeds[test.origin].label, "#1a7f37"), (mutant, test.predicted, "#cf222e"))
        for side, (image, answer, colour) in enumerate(sides):
            x = left + side * (_SIDE + _GAP)
            sheet.paste(to_picture(image).resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (x, top))
            pen.text((x, top + _SIDE + 4), f"read as {answer}", colour, ImageFont.load_default(16))
        pen.text((left, top + _SIDE + 26), _in_words(test), "#57606a", ImageFont.load_default(13))
    sheet.save(path)


def _in_words(test: Test) -> str:
    return "\n".join(textwrap.wrap(recipe_in_words(test.recipe), 38, max_lines=2, placeholder=" ..."))
