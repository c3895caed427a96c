"""What each word may be replaced by. It is worked out once, before a campaign."""

import json
import random
import string
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from rapidfuzz.distance import OSA

from mutators.mutator import MutatorError

_MOST_PER_WORD = 8
# A slip in a shorter word too often makes another word, as from "good" to "gold".
_SHORTEST_MISTYPED = 5
_LONG_WORD = 8


def propose(words: Collection[str], synonyms: Path | None, is_allowed: Callable[[str], bool]) -> dict[str, Any]:
    """For `synonym`, `keyboard` and `spelling`: each lower-case word's replacements."""
    neighbours, misspellings = _nlpaug_tables()

    def slips(word: str, candidates: list[str]) -> list[str]:
        # A slip that makes another real word, as from "story" to "store", may change the meaning.
        most_edits = 2 if len(word) >= _LONG_WORD else 1
        return [
            slip
            for slip in candidates
            if len(word) >= _SHORTEST_MISTYPED
            and slip.isalpha()
            and slip[0] == word[0]
            and slip not in misspellings
            and slip not in words
            and OSA.distance(word, slip) <= most_edits
        ]

    def mistyped(word: str) -> list[str]:
        return [word[:at] + key + word[at + 1 :] for at in range(1, len(word)) for key in neighbours.get(word[at], ())]

    related = read_synonyms(synonyms) if synonyms else {}
    makers: dict[str, Callable[[str], list[str]]] = {
        "synonym": lambda word: related.get(word, []),
        "keyboard": lambda word: slips(word, mistyped(word)),
        "spelling": lambda word: slips(word, [slip.lower() for slip in misspellings.get(word, ())]),
    }

    def chosen(word: str, candidates: list[str]) -> list[str]:
        distinct = sorted(set(candidates) - {word})
        return list(filter(is_allowed, random.Random(word).sample(distinct, min(len(distinct), _MOST_PER_WORD))))

    return {
        name: {word: found for word in sorted(words) if (found := chosen(word, make(word)))}
        for name, make in makers.items()
    }


@cache
def _nlpaug_tables() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Its augmenters' own files. Importing it takes seconds, and running it would retokenise the text."""
    folder = Path(str(distribution("nlpaug").locate_file("nlpaug/res")))
    keys = json.loads((folder / "char/keyboard/en.json").read_bytes())
    letters = set(string.ascii_lowercase)
    misspellings: dict[str, list[str]] = {}
    for line in (folder / "word/spelling/spelling_en.txt").read_text("utf-8").splitlines():
        word, *slips = line.split(" ")
        misspellings.setdefault(word, []).extend(slips)
    return {key: sorted(letters & set(keys[key]) - {key}) for key in letters}, misspellings


def read_synonyms(path: Path) -> dict[str, list[str]]:
    """From a WordNet folder, or from a file with one comma-separated group of synonyms to a line."""
    file = next(path.rglob("index.sense"), path / "index.sense") if path.is_dir() else path
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        groups = _wordnet_groups(lines) if file.name == "index.sense" else [line.split(",") for line in lines]
    except (OSError, ValueError) as error:
        raise MutatorError(
            f"Cannot read synonyms from {file}: {error}. Name a WordNet folder with an index.sense file, "
            "or a UTF-8 file with lines such as 'film, movie'."
        ) from error
    related: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        members = [member.strip().lower() for member in group if member.strip()]
        for member in members:
            related[member] += members
    if all(len(members) < 2 for members in related.values()):
        raise MutatorError(f"{file} holds no synonyms. Put each group on one line, as 'film, movie'.")
    return related


def _wordnet_groups(lines: list[str]) -> list[list[str]]:
    """Words that mostly mean the same thing. Rarer senses would give "goodness movie" for "good movie"."""
    uses: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    for line in lines:
        key, synset, _, count = line.split()
        lemma, _, part_of_speech = key.partition("%")
        uses[lemma][part_of_speech[0], synset] = int(count)
    groups = defaultdict(list)
    for lemma, senses in uses.items():
        sense = max(senses, key=senses.__getitem__)
        # Short lemmas are mostly abbreviations that look like other words.
        if lemma.isalpha() and len(lemma) > 3 and senses[sense] > sum(senses.values()) / 2:
            groups[sense].append(lemma)
    return list(groups.values())
