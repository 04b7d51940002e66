"""Lookups that feed one another, computed in vector registers. See docs/lookups.md."""
