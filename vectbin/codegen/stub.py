"""Added code, and what it needs from the register allocator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vectbin.codegen.inst import Inst, Operand
from vectbin.codegen.tags import Tag

MAX_STACK = 2048
"""What added code may take beyond the stack that the original was sure to use."""


@dataclass(frozen=True, eq=False)
class Stub:
    insts: Sequence[Inst] = ()
    dead: int = 0
    """Locations whose values do not matter, which are scratch for free."""
    reserved: int = 0
    """Locations that the stub reads or writes for the program, which cannot be borrowed."""
    clobbers: int = 0
    """General registers that it changes by name. They are saved unless they are dead."""
    stack: int = 0
    """How many of `STUB_BYTES` it uses."""
    tags: frozenset[Tag] = frozenset()
    holds: int = 0
    """Free AVX-512 registers that it names itself. No stub of its block gets them as scratch."""
    room: int = 0
    """How many of `SCOPE_BYTES` it may leave secrets in."""
    spare: int | None = None
    """Dead vector locations to park general registers in. Without them, it parks in AVX-512 scratch if it has any."""
    vector_bits: int = 512
    """The width of its vector instructions. SSE's, of 128, change no upper part, and VEX's save only 256."""
    blind: Callable[[Operand, Operand, Operand | None], list[Inst]] | None = None
    """The code to run before a register is stored in a slot, given a general register to work in if one is at hand.

    Such a slot is not wiped, as that would be a store over a secret with no register left to blind it.
    """
    last: Sequence[Inst] = ()
    """Instructions without scratch, such as a push, that run once the stack pointer is the program's again."""
