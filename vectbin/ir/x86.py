"""Groups of iced's constants, and words of the assembler's syntax, that several stages need."""

from iced_x86 import CpuidFeature, Instruction, Mnemonic, OpAccess, OpKind

_NAMES = {code: name.lower() for name, code in vars(Mnemonic).items() if name.isupper()}

READS = frozenset({OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE})
WRITES = frozenset({OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE})

IMMEDIATES = frozenset(kind for name, kind in vars(OpKind).items() if name.startswith("IMMEDIATE"))
WIDE_IMMEDIATES = frozenset({OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64})
"""Those that can hold an address."""

STRING_COPIES = (Mnemonic.MOVSB, Mnemonic.MOVSW, Mnemonic.MOVSD, Mnemonic.MOVSQ)
STRING_FILLS = (Mnemonic.STOSB, Mnemonic.STOSW, Mnemonic.STOSD, Mnemonic.STOSQ)

LINE = 64
"""The bytes of a cache line."""
SIZE_NAMES = {1: "byte", 2: "word", 4: "dword", 8: "qword", 16: "xmmword", 32: "ymmword", 64: "zmmword"}
"""What comes before `ptr`, by the operand's bytes."""


def features(names: str) -> tuple[int, ...]:
    return tuple(getattr(CpuidFeature, name) for name in names.split())


BASELINE = frozenset(features("INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV FPU MMX SSE SSE2"))
BASELINE |= frozenset(features("MULTIBYTENOP CET_IBT"))
"""What every x86-64 CPU runs. `endbr64` is a no-op on one without it."""


def mnemonic_of(instruction: Instruction) -> str:
    name: str = _NAMES[instruction.mnemonic]
    return name
