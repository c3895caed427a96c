"""The parts of `tracefuzz demo`."""
