"""Added code, and what it needs from the register allocator."""

from collections.abc import Sequence
from dataclasses import dataclass

from vectbin.codegen.inst import Inst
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
