"""The one form of a function that the analysis and every pass share. It stays at the level of x86 instructions.

A `Function` is blocks of decoded `Operation`s, with edges for exceptions too. Its `Structure` has the nested loops, the
post-dominators and the blocks that each branch controls. An operation has its `Access` (the registers, flags and memory
that it reads and writes, from iced-x86) and its `Semantics` (expressions over the state before it).

Invariants: scalar semantics come from angr's VEX, and only where they agree with the access. Any other instruction
passes all that it reads to all that it writes. Machine state has one numbering (`registers`), and a set of it is an
int. A cloned instruction keeps its bytes, and its address gets the clone's number (`clone_ids`).
"""
