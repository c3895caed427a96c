"""Which words of a text may be edited. The lists are English; users add their own protected words."""

import re
from collections.abc import Iterable
from typing import NamedTuple

NEGATIONS = frozenset(
    """no not never none nothing nobody nowhere neither nor without cannot hardly barely scarcely rarely seldom
    non nope cant dont doesnt didnt isnt arent wasnt werent wont wouldnt couldnt shouldnt hasnt havent hadnt aint
    mustnt neednt lack lacks lacking lacked few little less least but except unless""".split()  # noqa: SIM905
)
NUMBERS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
    billion trillion hundreds thousands millions billions dozen half quarter once twice first second third fourth
    fifth sixth seventh eighth ninth tenth""".split()  # noqa: SIM905
)
# Dropping any other word may drop the point of a short text.
FILLERS = frozenset(["a", "an", "the", "really", "actually", "just", "very", "also", "indeed", "simply", "that"])

# Letters that stand alone between spaces, apart from quotes, brackets and closing punctuation. So numbers,
# contractions, hyphenated words, addresses, tags and handles are never touched.
_WORD = re.compile(r"""(?<!\S)["'(\[\u201c\u2018]*([^\W\d_]+)(?=["')\]\u201d\u2019.,;:!?\u2026]*(?!\S))""")


class Word(NamedTuple):
    start: int
    end: int
    text: str


class WordFinder:
    def __init__(self, protected: Iterable[str]) -> None:
        phrases = [r"\s+".join(map(re.escape, phrase.split())) for phrase in protected if phrase.strip()]
        # A lookahead, so that phrases which overlap are all found.
        either = "|".join(sorted(phrases, key=len, reverse=True))
        self._phrases = re.compile(rf"(?<!\w)(?=({either})(?!\w))", re.IGNORECASE) if phrases else None

    def editable(self, text: str) -> list[Word]:
        spans = [match.span(1) for match in self._phrases.finditer(text)] if self._phrases else []
        words = (Word(*match.span(1), match[1]) for match in _WORD.finditer(text))
        return [
            word
            for word in words
            if word.text.lower() not in NEGATIONS
            and word.text.lower() not in NUMBERS
            and not any(start < word.end and word.start < end for start, end in spans)
        ]


def in_case_of(word: str, model: str) -> str:
    if len(model) > 1 and model.isupper():
        return word.upper()
    return word[:1].upper() + word[1:] if model[0].isupper() else word
