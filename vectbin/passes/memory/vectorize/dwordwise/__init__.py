"""Batches for AVX-512: each of 16 lanes has one index and fetches one dword, by a tree of `vpermt2d`."""
