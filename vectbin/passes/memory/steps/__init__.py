"""Rewrite an array in place a vector at a time, for AVX2 and AVX-512.

`vectors` has the loops, and makes each step as atomic as it must be. What a step does to its vector is a `Change`:
that of `one_store`, or that of the `pending_stores` which a loop has put off (`loop_batch`).

Invariant: the steps cover the array's elements and no other byte. The first and the last may overlap their neighbours,
so a change forgets each store once its element has been passed.
"""
