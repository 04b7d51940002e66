"""Measures whole-file runs: their cost against size, and ordinary work with their output."""
