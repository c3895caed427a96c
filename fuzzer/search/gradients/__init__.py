"""The searches that follow a gradient."""
