"""Hardens the corpus and runs the results. See docs/internals/testing.md."""
