"""The facts that a rewrite's correctness rests on: where an access can reach, who owns the bytes, and trip counts.

Taint may rest on assumptions, but these may not. So `contexts` runs a function that has sites again *strictly*: with
any arguments, and with no memory known but its own stack. `terms` turns a block of that run into a graph of values, and
`address_split` divides an address into public and secret terms. `extents` gives the secret part a `Reach`, by
intervals, then by `affine` forms, then by `exhaustive` search, and says what shows it to be readable. `ownership` says
whether it may be rewritten. Where the code gives no bound, `objects` finds the end of the object that the address
starts in, if need be from what `set_up` sees the file's other functions allocate and store.

`trip_count` bounds loops by intervals. Where those fail, `symbolic` puts a loop into formulas, `induction` finds what
its variables keep to, and `ranking` finds why it ends. They guess, and `prover` checks each guess within a budget.

Invariant: a fact holds for every caller, analysed or not. One that rests on the analysed calls, an object's size or the
policy comes with a `Guard`, which the pass must check at run time.
"""
