"""Measuring a model on given inputs, without fuzzing it."""
