"""What an input may become: one mutator per input kind, with its operators, budget and distance.

The kinds are in `mutators.image`, `.audio`, `.text`, `.smiles`, `.video` and `.tabular`.
"""

from mutators.batch import Batch, Item, Items
from mutators.mutator import Context, MutationOptions, Mutator, MutatorError, Part, Steerable
from mutators.recipes import Recipes

__all__ = [
    "Batch",
    "Context",
    "Item",
    "Items",
    "MutationOptions",
    "Mutator",
    "MutatorError",
    "Part",
    "Recipes",
    "Steerable",
]
