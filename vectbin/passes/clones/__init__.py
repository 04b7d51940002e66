"""Predicated clones: callees that a region calls instead of inlining, so that its size does not follow the call paths.

A clone is one region of the linearizer. It holds the whole callee under a branch on the zero flag, which the caller
sets for a decoy. So the predicate needs no memory that threads share, and no register that the program may be using.
The clone calls further clones in the same way.

`contracts` finds what the callee may do through its arguments. Each caller proves of its own pointers what that needs,
and so *grants* it (`linearize/calls.py`). `compile` makes one clone for each callee, taint signature, set of
grants and target.

Invariants: as a decoy, a clone does not fault and changes no memory outside its own frame, which it wipes. It keeps
the callee-saved registers, and every other one that its contract does not name. The rest are for its caller to restore.
"""
