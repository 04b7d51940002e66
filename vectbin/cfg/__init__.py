"""Control-flow recovery for stripped x86-64 code.

`recover.Program` takes an ELF image and gives the `ir.Function` at an address on demand, by following decoded bytes
from there. `xrefs` is one linear sweep for the facts that no single function shows, such as callers and taken
addresses; it may say too much, but not too little. The other modules each recognise one idiom.

A jump to another function's start is a tail call, and a call has no successor only if it is known not to return. The
targets of an indirect jump, from `switches` or from angr, are proposals: the analysis checks them against the index and
adds those that are missing, after which the function is recovered again.
"""
