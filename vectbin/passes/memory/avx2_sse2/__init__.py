"""Loads and stores at secret addresses for the avx2 and sse2 targets, which have no registers to spare."""
