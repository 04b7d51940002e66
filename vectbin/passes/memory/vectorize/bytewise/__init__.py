"""Batches for AVX2: each of the 16 bytes of an xmm register is the index of one lookup.

A constant table is split into planes, and `layouts` finds the cheapest way to each: `planes` computes it, if it has
the structure that `algebra` looks for, or sweeps it by `vpshufb`. Any other table is swept row by row (`rows`).
`packing` then XORs the elements of each sum together.
"""
