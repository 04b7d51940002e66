"""Adaptive clones: predicated clones for code whose lengths are secret, with every bound learned at run time.

The clones of `passes.clones` need a contract that is proven. Arithmetic on big numbers has none, since its loops and
stores follow lengths that follow the secret. So these prove nothing, and take every value for secret. Each function of
a root's call tree is cloned once. Its blocks run in a fixed order, each under the predicate that the real path wants it
next. What runs is the *schedule*: the blocks, trip counts, addresses and lengths that the real path of any earlier call
has needed. When it needs more, a guard fails, which shows, and the schedule grows. So no site counts as hardened.

`tree` gathers the functions, as `graph` describes each with the heights of `heights`, and `liveness` spans all of them.
`order` and `turns` arrange one's blocks, `function` writes them, and `steps` each instruction, with the registers of
`cache`. The schedule itself is the work of `stubs/adaptive/`.

Invariants: the program's registers live in the call's state, where only the real path changes them. A decoy runs only
instructions that a real path has run in this process, and touches only the call's own frames and allocations, the
file's pages, and pages that a real access of this call has used. It stores to the last two by compare-and-swap.
"""
