"""Loads and stores at secret addresses for the avx2 and sse2 targets, which have no registers to spare.

A sweep works in `xmm8-15`, which a spill area on the stack keeps for the program. Elements pass through cells of that
area: a load's instruction reads the cell that its sweep filled, and a store's writes the one that its sweep blends in.
None of them reads a byte beyond its table, except under AVX2's masks, or in the last pages of a long one that is
static or local.
"""
