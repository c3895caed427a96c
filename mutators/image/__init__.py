from mutators.image.mutator import ImageMutator, ImageOptions

__all__ = ["ImageMutator", "ImageOptions"]
