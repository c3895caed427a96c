"""A campaign on disk. Reading one needs neither the model nor torch."""
