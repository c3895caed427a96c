"""Text: synonyms, swaps, deletions and slips. Everything that is not edited stays byte for byte."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from mutators.batch import Batch, Items
from mutators.mutator import Context, Description, MutationOptions, Mutator, MutatorError, Part
from mutators.recipes import Recipes, uniform
from mutators.text.proposals import propose
from mutators.text.words import FILLERS, Word, WordFinder, in_case_of

OPERATORS = ("synonym", "insert", "swap", "delete", "keyboard", "spelling")
_PROPOSALS_FOR = {"synonym": "synonym", "insert": "synonym", "keyboard": "keyboard", "spelling": "spelling"}
_MOST_SLOTS = 32
_CHOICES = 16
"""More than any word has proposals for one operator."""

Edit = tuple[str, int, int, str]
"""An operator, the span that it replaces, and with what."""


class TextOptions(MutationOptions):
    rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of the words that may be edited; one always may."""
    synonyms: str | None = None
    """A WordNet folder, or a file of comma-separated groups."""
    protected: tuple[str, ...] = ()
    """Words and phrases to leave alone, beside negations and numbers."""
    delete: Literal["fillers", "any"] = "fillers"
    slips: bool = True
    """Whether `keyboard` and `spelling` are among the default operators."""


class TextMutator(Mutator):
    """A recipe is a few slots. Each holds a word's number plus one, and which of its edits is made."""

    medium = "text"
    Options = TextOptions
    options: TextOptions

    @classmethod
    def defaults(cls, originals: Items, paper: str | None) -> dict[str, Any]:
        if paper == "testrnn":
            return {"rate": 0.05, "delete": "any", "slips": False}
        return {} if paper is None else {"rate": 0.05}

    @classmethod
    def gather(cls, originals: Items, options: TextOptions, context: Context) -> dict[str, Any]:
        if options.synonyms is None and {"synonym", "insert"} & set(options.operators or ()):
            raise MutatorError("Synonyms need a source. Set 'mutation.synonyms' to a WordNet folder or a word list.")
        finder = WordFinder(options.protected)
        words = [finder.editable(str(text)) for text in originals]
        proposals = propose(
            {word.text.lower() for found in words for word in found},
            context.path(options.synonyms) if options.synonyms else None,
            lambda replacement: len(finder.editable(replacement)) == len(replacement.split()),
        )
        return proposals | {"spans": [[bound for word in found for bound in word[:2]] for found in words]}

    def __init__(self, originals: Items, options: TextOptions, device: torch.device, material: Any) -> None:
        super().__init__(originals, options, device, material)
        self._texts = [str(text) for text in originals]
        self._words = [
            [Word(start, end, text[start:end]) for start, end in zip(spans[::2], spans[1::2], strict=True)]
            for text, spans in zip(self._texts, material["spans"], strict=True)
        ]
        # The words that each operator can edit, original by original, with how many edits it has for each.
        sites: list[tuple[int, int]] = []
        bounds = [0]
        for origin in range(len(originals)):
            for operator in OPERATORS:
                is_on = operator in (options.operators or (OPERATORS if options.slips else OPERATORS[:4]))
                counts = (self._count(origin, at, operator) for at in range(len(self._words[origin]) * is_on))
                sites += [(at, count) for at, count in enumerate(counts) if count]
                bounds.append(len(sites))
        if not sites:
            raise MutatorError("No word of any seed can be edited. Protect fewer words, or allow more operators.")
        self._sites = torch.tensor([*sites, (-1, 0)], device=device)
        self._first_site = torch.tensor(bounds[:-1], device=device).view(-1, len(OPERATORS))
        self._site_count = torch.tensor([b - a for a, b in pairwise(bounds)], device=device).view(-1, len(OPERATORS))
        self.operators = dict(zip(OPERATORS, self._site_count.any(0).float().tolist(), strict=True))
        allowed = [min(max(int(options.rate * len(text.split())), 1), _MOST_SLOTS) for text in self._texts]
        self._allowed, self._slots = torch.tensor(allowed, device=device), max(allowed)
        self.width = 2 * self._slots
        self._edit = lru_cache(2**18)(self._work_out)

    def _count(self, origin: int, at: int, operator: str) -> int:
        text, words = self._texts[origin], self._words[origin]
        word = words[at]
        if operator in _PROPOSALS_FOR:
            return len(self.material[_PROPOSALS_FOR[operator]].get(word.text.lower(), ()))
        # Both need a plain space and then another editable word, so they never cross punctuation or a negation.
        if at + 1 == len(words) or text[word.end : words[at + 1].start] != " ":
            return 0
        if operator == "swap":
            return int(word.text.lower() != words[at + 1].text.lower())
        return int(self.options.delete == "any" or word.text.lower() in FILLERS)

    def draw_operators(self, recipes: Recipes, generator: torch.Generator) -> Tensor:
        """Among those that each original has a use for."""
        possible = self._site_count.index_select(0, recipes.origins).sign()
        return (possible * (1 + uniform(generator, *possible.shape))).argmax(1)

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        origins, (for_site, for_choice) = recipes.origins, uniform(generator, 2, len(recipes))
        operators = torch.where(
            self._site_count[origins, operators] > 0, operators, self.draw_operators(recipes, generator)
        )
        count = self._site_count[origins, operators]
        site = torch.where(count > 0, self._first_site[origins, operators] + (for_site * count).long(), -1)
        at, choices = self._sites[site].T
        places, edits = (half.clone() for half in recipes.parameters.chunk(2, 1))
        # Edits are never neighbours: they might overlap, and would be hard to read.
        is_near = (places - (at + 1)[:, None]).abs() <= 1
        places[is_near], edits[is_near] = 0, 0
        is_usable = torch.arange(self._slots, device=self.device) < self._allowed[origins, None]
        slot = ((1 + (places == 0) + uniform(generator, *places.shape)) * is_usable).argmax(1, keepdim=True)
        places.scatter_(1, slot, (at + 1).float()[:, None])
        edits.scatter_(1, slot, (operators * _CHOICES + (for_choice * choices).long()).float()[:, None])
        return Recipes(origins, torch.cat([places, edits], 1))

    def _edits(self, recipes: Recipes) -> Iterator[tuple[int, Edit]]:
        """Each edit with its recipe's row. A recipe's edits come from the last to the first."""
        places, edits = recipes.parameters.long().chunk(2, 1)
        places, order = places.sort(1, descending=True)
        rows, slots = places.nonzero().T
        columns = (recipes.origins[rows], places[rows, slots] - 1, edits.gather(1, order)[rows, slots])
        return zip(rows.tolist(), map(self._edit, *(column.tolist() for column in columns)), strict=True)

    def _work_out(self, origin: int, at: int, edit: int) -> Edit:
        operator, (start, end, word) = OPERATORS[edit // _CHOICES], self._words[origin][at]
        if operator == "delete":
            return operator, start, end + 1, ""
        if operator == "swap":
            following = self._words[origin][at + 1]
            return operator, start, following.end, f"{following.text} {word}"
        proposal = self.material[_PROPOSALS_FOR[operator]][word.lower()][edit % _CHOICES]
        if operator == "insert":
            return operator, start, end, f"{word} {proposal}"
        return operator, start, end, in_case_of(proposal, word)

    def parts(self) -> list[Part]:
        return [Part([slot, slot + self._slots]) for slot in range(self._slots)]

    def render(self, recipes: Recipes) -> Batch:
        mutants = list(map(self._texts.__getitem__, recipes.origins.tolist()))
        for row, (_, start, end, replacement) in self._edits(recipes):
            text = mutants[row]
            mutants[row] = f"{text[:start]}{replacement}{text[end:]}"
        return Batch(mutants)

    def distance(self, recipes: Recipes) -> Tensor:
        return recipes.parameters[:, : self._slots].sign().sum(1) / self._allowed.index_select(0, recipes.origins)

    def describe(self, recipes: Recipes) -> list[Description]:
        origins = recipes.origins.tolist()
        descriptions: list[Description] = [{} for _ in origins]
        for row, (operator, start, end, replacement) in self._edits(recipes):
            change = {"at": start, "from": self._texts[origins[row]][start:end], "to": replacement}
            descriptions[row].setdefault(operator, []).insert(0, change)
        return descriptions
