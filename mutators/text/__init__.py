from mutators.text.mutator import TextMutator, TextOptions

__all__ = ["TextMutator", "TextOptions"]
