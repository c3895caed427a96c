from mutators.image.budget import ImageOptions
from mutators.image.mutator import ImageMutator

__all__ = ["ImageMutator", "ImageOptions"]
