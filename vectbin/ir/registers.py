"""One numbering for all machine state. A set of locations is an int with those bits set."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from iced_x86 import Register, RegisterExt, RflagsBits

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = GENERAL = tuple(range(16))
CARRY, OVERFLOW, ZERO, SIGN = 16, 17, 18, 19
"""SIGN stands for the parity and auxiliary flags too: no instruction keeps one of them and changes another."""
X87 = 20
"""All of the x87 and MMX registers, as one location."""
FP_STATUS = 21
"""The exception flags of MXCSR and of the x87 status word. Only taint follows them: no `Access` lists them alone."""
_FIRST_MASK, _FIRST_VECTOR, COUNT = 24, 32, 128

RED_ZONE = 128
"""The bytes below the stack pointer that a function may use."""
ARGUMENTS = (RDI, RSI, RDX, RCX, R8, R9)
CALLEE_SAVED = (RBX, RBP, R12, R13, R14, R15)

_NAMES = {value: name.lower() for name, value in vars(Register).items() if name.isupper() and isinstance(value, int)}


def bits(locations: Iterable[int]) -> int:
    found = 0
    for location in locations:
        found |= 1 << location
    return found


def members(locations: int) -> Iterator[int]:
    while locations:
        lowest = locations & -locations
        yield lowest.bit_length() - 1
        locations ^= lowest


def mask_register(number: int) -> int:
    return _FIRST_MASK + number


def vector_parts(number: int) -> tuple[int, int, int]:
    """The locations of a vector register: bits 0-63, bits 64-127, and the rest."""
    first = _FIRST_VECTOR + 3 * number
    return first, first + 1, first + 2


def vector_bits(number: int, parts: int = 3) -> int:
    """The set of its first `parts`."""
    return (1 << parts) - 1 << vector_parts(number)[0]


VECTOR_ARGUMENTS = tuple(part for number in range(8) for part in vector_parts(number))
FLAGS = bits((CARRY, OVERFLOW, ZERO, SIGN))
EVERYTHING = (1 << COUNT) - 1
AVX512_ONLY = bits([*map(mask_register, range(8)), *(part for n in range(16, 32) for part in vector_parts(n))])
UPPER_HALVES = bits(vector_parts(number)[2] for number in range(16))
CALLER_SAVED = EVERYTHING & ~bits((RSP, *CALLEE_SAVED))


@cache
def flag_locations(rflags: int) -> int:
    groups = (RflagsBits.CF, RflagsBits.OF, RflagsBits.ZF, RflagsBits.SF | RflagsBits.PF | RflagsBits.AF)
    return bits(CARRY + n for n, group in enumerate(groups) if rflags & group)


class Field(NamedTuple):
    """Some bits of one location."""

    location: int
    offset: int = 0
    width: int = 64


@cache
def fields(register: int) -> tuple[Field, ...]:
    """The state behind one of iced's registers; nothing for those that cannot hold data."""
    number = RegisterExt.number(register)
    if RegisterExt.is_gpr(register):
        high = Register.AH <= register <= Register.BH
        whole = RegisterExt.full_register(register) - Register.RAX
        return (Field(whole, 8 * high, 8 * RegisterExt.size(register)),)
    if RegisterExt.is_vector_register(register):
        return tuple(map(Field, vector_parts(number)[: 2 if RegisterExt.is_xmm(register) else 3]))
    if RegisterExt.is_k(register):
        return (Field(mask_register(number)),)
    if RegisterExt.is_st(register) or RegisterExt.is_mm(register):
        return (Field(X87),)
    return ()


def general_register(location: int, width: int = 64) -> int:
    """iced's number for the low `width` bits of a general register."""
    if width == 8:
        return int(Register.AL + location + (4 if location >= RSP else 0))
    return int({16: Register.AX, 32: Register.EAX, 64: Register.RAX}[width] + location)


def general_name(location: int, width: int = 64) -> str:
    name: str = _NAMES[general_register(location, width)]
    return name[:-1] + "b" if width == 8 and location >= R8 else name


def has_avx512_scratch(free: int) -> bool:
    """Whether these locations have all of zmm16-31 and k1-k7."""
    return not AVX512_ONLY & ~(1 << mask_register(0)) & ~free
