"""What every pass writes code with.

A pass puts machine instructions (`inst`) into a `Builder`, with virtual registers for its scratch, and gets a `Stub`.
It hangs the stub on a `Rewritten` function, before one of the program's instructions or in its place. When the function
is laid out, `regalloc` gives the stubs real registers, and is the only code that saves and restores the program's.

Invariants: a stub leaves every live register and flag as it found it, but for the results of the instruction that it
replaces. It touches nothing in the red zone. Only a vector register carries a value to a later stub, and only within a
block. What a pass cannot do, it says by raising a `Refusal` with a `Reason`, before it has changed anything.
"""
