"""Fixtures that tests and benchmarks share. Not part of the wheel."""
