class AbstractionError(ValueError):
    """The model cannot be traced, or the abstraction cannot be built, as asked."""
