"""Molecules: other SMILES spellings of the very same molecule."""

import random
import zlib
from functools import lru_cache
from typing import Any

import torch
from pydantic import PositiveInt
from rapidfuzz.distance import Levenshtein
from rdkit import Chem, rdBase
from torch import Tensor

from mutators.batch import Batch, Items
from mutators.mutator import Description, MutationOptions, Mutator, MutatorError
from mutators.recipes import Recipes, integers

_MOST_REMEMBERED = 2**17
_STEREO_MARKS = frozenset("@/\\")


class SmilesOptions(MutationOptions):
    spellings: PositiveInt = 1000
    """How many random spellings each molecule has to choose from."""


class SmilesMutator(Mutator):
    """A recipe numbers an order of the atoms or, if it is negative, a random walk over them.

    A walk is three times as quick to write, but never reorders the fragments of a salt.
    """

    medium = "smiles"
    Options = SmilesOptions
    options: SmilesOptions
    width = 1

    def __init__(self, originals: Items, options: SmilesOptions, device: torch.device, material: Any = None) -> None:
        super().__init__(originals, options, device)
        self.operators = {"respell": 1.0}
        self._molecules = [_parse(str(text)) for text in originals]
        if None in self._molecules:
            bad = originals[self._molecules.index(None)]
            raise MutatorError(f"The seed {bad!r} is not a valid SMILES string. Correct it or remove it.")
        self._canonical = [Chem.MolToSmiles(molecule) for molecule in self._molecules]
        self._signs = torch.tensor([1 if "." in text else -1 for text in self._canonical], device=device)
        self._spelling = lru_cache(_MOST_REMEMBERED)(self._spell)

    def _spell(self, origin: int, number: int) -> tuple[str, float]:
        """The spelling, and its edit distance from the original's as a share of its length."""
        original, molecule = str(self.originals[origin]), self._molecules[origin]
        if number == 0 or molecule.GetNumAtoms() < 2:
            return original, 0.0
        if number > 0:
            order = random.Random(number).sample(range(molecule.GetNumAtoms()), molecule.GetNumAtoms())
            spelling = Chem.MolToSmiles(Chem.RenumberAtoms(molecule, order), canonical=False)
        else:
            # RDKit's generator starts alike from seeds that are near each other.
            spelling = Chem.MolToRandomSmilesVect(molecule, 1, 1 + zlib.crc32(b"%d" % number) // 4)[0]
        # Now and then a reordering loses a stereocentre, and that would be another molecule.
        if not _STEREO_MARKS.isdisjoint(original):
            reread = _parse(spelling)
            if reread is None or Chem.MolToSmiles(reread) != self._canonical[origin]:
                return original, 0.0
        return spelling, Levenshtein.normalized_distance(original, spelling)

    def _spellings(self, recipes: Recipes) -> list[tuple[str, float]]:
        return list(map(self._spelling, recipes.origins.tolist(), recipes.parameters[:, 0].long().tolist()))

    def apply(self, recipes: Recipes, operators: Tensor, generator: torch.Generator) -> Recipes:
        numbers = 1.0 + integers(generator, self.options.spellings, len(recipes), 1)
        return Recipes(recipes.origins, numbers * self._signs[recipes.origins, None])

    def render(self, recipes: Recipes) -> Batch:
        return Batch([spelling for spelling, _ in self._spellings(recipes)])

    def distance(self, recipes: Recipes) -> Tensor:
        return torch.tensor([distance for _, distance in self._spellings(recipes)], device=self.device)

    def describe(self, recipes: Recipes) -> list[Description]:
        return [{"respell": spelling} if distance else {} for spelling, distance in self._spellings(recipes)]


def _parse(text: str) -> Any:
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(text)
