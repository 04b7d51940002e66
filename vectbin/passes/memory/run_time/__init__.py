"""Sweeps of extents whose length is known only at run time.

`sources` finds the public values that such an extent is computed from, and keeps those that the program has dropped by
then in an outer frame (`outer_frame`). `arithmetic` computes it, and `loads` writes the loop around a target's masks.
`growth` and `row_cache` shorten the sweeps of a loop.

Invariant: the result is right whatever those values are. Only bytes on the wanted element's pages are ever unmasked,
and if the sweep misses it, the original load runs.
"""
