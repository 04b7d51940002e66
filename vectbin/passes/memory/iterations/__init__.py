"""Run eight iterations of a loop over blocks at once, one in each dword of a vector, so that they share their sweeps.

`trace` follows one path round the loop, through its callees and its inner loops of fixed length, and writes all that it
computes as `terms` over the state at the loop's head. `recurrence` turns those into the terms of later iterations, and
says which memory must not overlap. `lanes` cuts the terms into dwords. `code` writes the batch, with `vectors` for
those dwords, `scalars` for its addresses and tests, and `machines` for each target's sweep. `lower` is the pass.

The batch is a shortcut on the way into the loop. It settles no site: the loop is hardened as any other, and runs
whatever the batch leaves, which is always its last iteration, and all of them if a test fails.

Invariants: each iteration of a batch leaves registers and memory as the loop's would, but for dead bytes below the
stack pointer, and only if what it read is still there (`snapshot`). Whatever the trace took for granted is tested
first, on public values. An access that is not a lookup is made at an address at which the program makes it, and stores
outside the stack keep their order.
"""
