"""What an input may become: one mutator per input kind, with its operators, budget and distance."""

from mutators.batch import Batch, Item, Items
from mutators.image import ImageMutator
from mutators.mutator import MutationOptions, Mutator, MutatorError
from mutators.recipes import Recipes

__all__ = ["Batch", "ImageMutator", "Item", "Items", "MutationOptions", "Mutator", "MutatorError", "Recipes"]
