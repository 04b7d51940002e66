"""Keep results between runs, in the user's cache folder.

A `Cache` stands for some premises, the first of which is vectbin itself with all that is installed beside it. `under`
adds further ones, and a result is found only under the same. `codec` turns premises and results into bytes, and
`folder` keeps those. Where only a few lines of a large table matter, `watching` shows which were read.

Invariants: a run gives the same bytes with the cache and without it. So what is kept is computed from its premises
alone, and is handed no more of the policy than they hold. A cache never fails a run: an entry that is damaged is a
miss, and one that cannot be written is not kept. Reading an entry runs no code that the entry names.
"""
