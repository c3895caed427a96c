"""The HTML report. It reads the store only, and needs neither the model nor torch."""
