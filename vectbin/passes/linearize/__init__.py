"""Linearization: run every path that a secret branch chooses among, and keep the results of the real one.

A *region* is the blocks from a secret branch to where its paths meet for good. It is cloned, with its callees inlined
or predicated (`passes/clones`), so that it has one way in.

`planning` is the same for every target: `select_regions` clones, `facts` analyses the function with its clones, and
`plan` orders the blocks and bounds the loops. The other passes then add their stubs to the clones, and `lower` writes
each region out.

Invariants: a block runs under a predicate that is all ones on the real path and zero on a *decoy* path. Which blocks
run, and in what order, depends only on public branches. A decoy cannot fault, changes no memory that outlives the
region, and leaves nothing on the stack. The stack pointer stands still inside, below an `area` for the region's state.
"""
