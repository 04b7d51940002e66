"""Extents whose length is known only at run time, such as that of `table[key % n]` or of a binary search.

`forms` writes an address as a polynomial in *symbols*: the values that it cannot take apart, each with what its
definition says of it (`relations`). `elimination` replaces the secret symbols by their bounds until only public ones
are left, and `extent` makes a start, a span and a stride of the result. `growth` gives a closer bound for each
iteration of a loop. `matching` finds the `witnesses` of an array, with samples where polynomials fail (`coverage` and
`containment`).

Invariant: the arithmetic is that of the integers, public symbols count as not negative, and memory is as the taint
analysis takes it to be. None of that is proven, so these extents are always guarded, and no result may rest on them.
"""
