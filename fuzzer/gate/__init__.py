"""Stored failures as regression tests."""
