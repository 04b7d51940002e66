"""Harden and verify the files of a manifest, and compare the results with a baseline."""
