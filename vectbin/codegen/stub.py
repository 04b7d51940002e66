"""Added code, and what it needs from emission."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from vectbin.codegen.tags import Tag
from vectbin.ir import registers

ANY_GENERAL = registers.bits(registers.GENERAL) & ~registers.bits((registers.RSP, registers.RBP))
MAX_STACK = 2048
"""What added code may take beyond the stack that the original was sure to use."""


class Bank(Enum):
    GENERAL = auto()
    VECTOR = auto()
    MASK = auto()
    SSE = auto()
    """One of xmm0-15, for an instruction that cannot name the others."""


@dataclass(eq=False, frozen=True)
class Virtual:
    """A scratch register. Only a vector register may carry a value from one stub to a later one in its block."""

    bank: Bank
    allowed: int = ANY_GENERAL
    """For a general register, the locations that will do.

    If that is a single one, it is borrowed even where it is reserved, so the stub must have read it by then.
    """
    fixed: int | None = None
    """The number of a vector register that is chosen already. Some stub of the block `holds` it."""


@dataclass(frozen=True)
class Assignment:
    """The real registers of one stub."""

    numbers: dict[Virtual, int]
    lowered: int
    """How far emission has moved the stack pointer down. The stub's own bytes are at the new one."""
    label: str
    """A prefix for labels."""
    predicate: str | None = None
    """Under a secret branch, the address of a qword that is all ones on the real path and zero on a decoy path.

    A decoy's secret operands are arbitrary. It touches what a real run would, but never traps or changes memory.
    """
    own: int = 0
    """The part of `lowered` that is this site's alone. An enclosure's or a region's bytes lie just above it."""

    def __getitem__(self, virtual: Virtual | None) -> int:
        return 0 if virtual is None else self.numbers[virtual]

    def name(self, virtual: Virtual, width: int = 64) -> str:
        return registers.general_name(self.numbers[virtual], width)

    def at(self, location: int, offset: int) -> str:
        """An address relative to one of the program's registers."""
        return f"{registers.general_name(location)}{offset + self.lowered * (location == registers.RSP):+}"


Render = Callable[[Assignment], list[str]]


@dataclass(frozen=True)
class Stub:
    render: Render
    needs: tuple[Virtual, ...]
    dead: int
    """Locations whose values do not matter, which are scratch for free."""
    reserved: int
    """Locations that the stub reads or writes for the program, which cannot be borrowed."""
    stack: int = 0
    tags: frozenset[Tag] = frozenset()
    holds: int = 0
    """Free AVX-512 registers that it names itself. No stub of its block gets them as scratch."""
    room: int = 0
    """How many bytes of `Rewritten.room` it may leave secrets in."""


def old_address(address: int) -> str:
    """An address of the input file, as the assembler takes it after `rip+` or a jump."""
    return f"file+{address:#x}"


def pointer_to(register: str, function: int) -> list[str]:
    """Load an address as the program holds it: that of its copy, for a function with no room for a jump."""
    there, here = f"lea {register}, [rip+entry_{function:x}]", f"lea {register}, [rip+{old_address(function)}]"
    return [f".ifdef redirected_{function:x}", there, ".else", here, ".endif"]
