"""Lookups that are computed together in vector registers."""
