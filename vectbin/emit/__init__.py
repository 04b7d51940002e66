"""From rewritten functions to a linked file.

`writer` lays a `Rewritten` function out as a `Copy`: assembly text with real registers, in which a `Mark` says what
each stretch stands for. `trampolines` leads every way into a function to its copy. `link` assembles the copies of each
target as one variant, adds the start-up check and the selectors, and hands the bytes to `elf`.

Invariants: no code or data of the original moves, and a function's old body stays. A copy unwinds as the original did
at every instruction. Each variant has a copy of every function that has a trampoline, and may have further clones of
it. Scratch vector registers are clear at every call and return.
"""
