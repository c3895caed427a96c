import random
import re
from collections import Counter

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from mutators import MutatorError
from mutators.text import TextMutator
from mutators.text.proposals import _nlpaug_tables, read_synonyms
from tests.support import any_lineage, lineage, rendered

REVIEW = "It's  3.5 stars:\tThe Film was not really a beautiful story, "
REVIEW += "and Acme Films never made seven good ones \U0001f600\r\n"
KEPT = ["not", "never", "seven", "3.5", "isn't", "Acme Films", "http://a.example/film", "na\u0131\u0308ve-ish"]
FREE = ["The", "film", "really", "beautiful", "story,", "(good)", "ACTING", "caf\u00e9", "a"]


@pytest.fixture(scope="module")
def synonyms(tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "synonyms.txt"
    path.write_text("\ufefffilm, movie, motion picture\r\n\r\ngood,fine, not bad\r\nstory, tale, seven\r\n")
    return str(path)


@given(
    st.lists(
        st.tuples(st.sampled_from(KEPT + FREE), st.sampled_from([" ", " ", "  ", "\t", "\r\n"])),
        min_size=1,
        max_size=40,
    ),
    st.integers(1, 12),
)
def test_every_mutant_is_its_original_with_a_few_stated_edits(synonyms, pieces, depth):
    text = "".join(word + space for word, space in pieces)
    assume("film" in text.split())
    mutator = TextMutator.create([text, "not 1"], synonyms=synonyms, protected=["acme films"], rate=0.2, delete="any")
    recipes = any_lineage(mutator, depth, depth, count=16)
    for origin, mutant, described in zip(
        recipes.origins, rendered(mutator, recipes), mutator.describe(recipes), strict=True
    ):
        if origin == 1:
            assert mutant == "not 1"
            continue
        edits = sorted((edit for made in described.values() for edit in made), key=lambda edit: edit["at"])
        assert 1 <= len(edits) <= max(1, int(0.2 * len(text.split())))
        rebuilt, done = "", 0
        for edit in edits:
            assert edit["at"] >= done and text[edit["at"] :].startswith(edit["from"]) and edit["from"] != edit["to"]
            rebuilt, done = rebuilt + text[done : edit["at"]] + edit["to"], edit["at"] + len(edit["from"])
        assert mutant == rebuilt + text[done:]
        assert [mutant.count(kept) for kept in KEPT[2:]] == [text.count(kept) for kept in KEPT[2:]]
        assert all(mutant.split().count(word) == text.split().count(word) for word in KEPT[:2])


def test_each_operator(synonyms):
    mutator = TextMutator.create([REVIEW], synonyms=synonyms, protected=["Acme Films"], rate=0.01)
    made = {}
    for described in mutator.describe(lineage(mutator, 0, 1, count=3000)):
        ((operator, (edit,)),) = described.items()
        made.setdefault(operator, set()).add((edit["from"], edit["to"]))
    assert made["synonym"] == {("Film", "Movie"), ("Film", "Motion picture"), ("good", "fine"), ("story", "tale")}
    assert ("good", "good fine") in made["insert"]
    assert made["delete"] == {("The ", ""), ("really ", ""), ("a ", "")}
    assert ("beautiful story", "story beautiful") in made["swap"]
    assert all(before.split() == after.split()[::-1] for before, after in made["swap"])
    assert all(len(a) == len(b) > 4 and a[0] == b[0] and OSA.distance(a, b) == 1 for a, b in made["keyboard"])
    assert Counter(before for before, _ in made["spelling"])["beautiful"] > 3
    assert not {"gold", "store"} & {after for _, after in made["spelling"] | made["keyboard"]}


def test_without_a_source_there_are_no_synonyms_and_the_global_random_state_is_untouched():
    state = random.getstate()
    mutator = TextMutator.create([REVIEW])
    assert [name for name, weight in mutator.operators.items() if weight] == ["swap", "delete", "keyboard", "spelling"]
    assert rendered(mutator, mutator.unchanged(torch.tensor([0]))) == [REVIEW] and random.getstate() == state


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([REVIEW], {"operators": ["synonym"]}, "Synonyms need a source"),
        ([REVIEW], {"synonyms": "nowhere"}, "Cannot read synonyms from nowhere"),
        (["12 34", "not"], {}, "No word of any seed"),
    ],
)
def test_refusals(texts, options, message):
    with pytest.raises(MutatorError, match=re.escape(message)):
        TextMutator.create(texts, **options)


def test_wordnet_gives_only_words_that_mostly_mean_the_same(tmp_path):
    (tmp_path / "index.sense").write_text(
        "good%3:00:01:: 01123148 1 190\ngood%1:07:01:: 05142180 1 11\ngoodness%1:07:01:: 05142180 1 6\n"
        "film%1:10:01:: 06613686 1 17\nfilm%2:32:00:: 01002740 1 1\nmovie%1:10:00:: 06613686 1 26\n"
    )
    related = read_synonyms(tmp_path)
    assert (related["film"], related["good"]) == (["film", "movie"], ["good"])


def test_the_tables_are_those_of_nlpaug_s_own_augmenters():
    from nlpaug.augmenter.char import KeyboardAug
    from nlpaug.augmenter.word import SpellingAug

    neighbours, misspellings = _nlpaug_tables()
    keyboard = KeyboardAug(include_special_char=False, include_numeric=False, include_upper_case=False)
    assert neighbours == keyboard.model.model
    theirs = SpellingAug(include_reverse=False).model.dict
    assert {word: set(slips) for word, slips in misspellings.items()} == {w: set(slips) for w, slips in theirs.items()}
