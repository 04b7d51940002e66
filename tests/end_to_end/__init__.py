"""Hardens the corpus and runs the results. See docs/corpus.md."""
