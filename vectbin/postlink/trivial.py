"""The operand values that let a CPU skip a computation: table 1 of the cio paper, and its vector multiplications."""

from typing import NamedTuple

from iced_x86 import Instruction, MemorySizeExt, OpKind, Register, RegisterExt

from vectbin.ir.x86 import mnemonic_of

_ZERO, _ZERO_OR_ONE, _ZERO_OR_ONES = (0,), (0, 1), (0, -1)
_COUNT = (0,)
_Values = tuple[int, ...]

_SCALAR: dict[str, tuple[_Values, _Values]] = {
    "add": (_ZERO, _ZERO),
    "sub": ((), _ZERO),
    **dict.fromkeys(("mul", "imul", "mulx"), (_ZERO_OR_ONE, _ZERO_OR_ONE)),
    **dict.fromkeys(("and", "andn", "or", "xor"), (_ZERO_OR_ONES, _ZERO_OR_ONES)),
    **dict.fromkeys(("shl", "sal", "shr", "shlx", "shrx"), (_ZERO, _COUNT)),
    **dict.fromkeys(("sar", "sarx"), (_ZERO_OR_ONES, _COUNT)),
}
"""The trivial values of the left and the right operand."""
_SHIFTS = ("shl", "sal", "shr", "sar")
LANE_BITS = {"b": 8, "w": 16, "d": 32, "q": 64}
_VECTOR: dict[str, tuple[_Values, _Values, int, int]] = {
    **{f"padd{letter}": (_ZERO, _ZERO, bits, bits) for letter, bits in LANE_BITS.items()},
    **{f"psub{letter}": ((), _ZERO, bits, bits) for letter, bits in LANE_BITS.items()},
    **dict.fromkeys(("pmullw", "pmulhw", "pmulhuw", "pmulhrsw", "pmaddwd"), (_ZERO_OR_ONE, _ZERO_OR_ONE, 16, 16)),
    "pmaddubsw": (_ZERO_OR_ONE, _ZERO_OR_ONE, 8, 8),
    "pmulld": (_ZERO_OR_ONE, _ZERO_OR_ONE, 32, 32),
    "pmullq": (_ZERO_OR_ONE, _ZERO_OR_ONE, 64, 64),
    **dict.fromkeys(("pmuludq", "pmuldq"), (_ZERO_OR_ONE, _ZERO_OR_ONE, 32, 64)),
    **dict.fromkeys(("pmadd52luq", "pmadd52huq"), (_ZERO_OR_ONE, _ZERO_OR_ONE, 52, 64)),
}
"""The same, then how many bits of each lane count, and the bits of a lane."""


class TrivialOperand(NamedTuple):
    """One operand, and the values of it that are trivial."""

    side: int
    """0 for the left operand of the computation, 1 for the right one."""
    register: int
    """iced's number, or `Register.NONE` for the instruction's memory operand."""
    size: int
    """In bytes."""
    lane: int
    """The bits of each lane. A scalar is one lane."""
    bits: int
    """How many of a lane's low bits count: fewer for a shift count, or a factor of a widening product."""
    values: tuple[int, ...]


def is_in_table(mnemonic: str) -> bool:
    return mnemonic in _SCALAR or mnemonic.removeprefix("v") in _VECTOR


def unsafe_operands(instruction: Instruction) -> tuple[TrivialOperand, ...]:
    """Nothing for an instruction outside the table. An immediate is never secret, so it is not listed."""
    name = mnemonic_of(instruction)
    if not is_in_table(name):
        return ()
    vector = _VECTOR.get(name.removeprefix("v"))
    left, right = _sides(instruction, name)
    if left is not None and left == right and name.removeprefix("v").startswith(("xor", "sub", "psub")):
        return ()  # the result is zero whatever the register held
    found = []
    for side, (register, values) in enumerate(zip((left, right), (vector or _SCALAR[name])[:2], strict=True)):
        if register is None or not values:
            continue
        size = RegisterExt.size(register) if register else MemorySizeExt.size(instruction.memory_size)
        bits, lane = vector[2:] if vector else (8 * size, 8 * size)
        if side and name.startswith(_SHIFTS):
            bits = 6 if _size_of_first(instruction) == 8 else 5
        found.append(TrivialOperand(side, register, size, lane, bits, tuple(value % (1 << bits) for value in values)))
    return tuple(found)


def _sides(instruction: Instruction, name: str) -> tuple[int | None, int | None]:
    """Each is a register, `Register.NONE` for memory, or None for an immediate."""
    kinds = (OpKind.REGISTER, OpKind.MEMORY)
    count = instruction.op_count
    operands = [instruction.op_register(n) if instruction.op_kind(n) in kinds else None for n in range(count)]
    if name == "mulx":
        return Register.RDX if _size_of_first(instruction) == 8 else Register.EDX, operands[-1]
    if count == 1:
        accumulators = {1: Register.AL, 2: Register.AX, 4: Register.EAX, 8: Register.RAX}
        return accumulators[_size_of_first(instruction)], operands[0]
    return operands[-2], operands[-1]


def _size_of_first(instruction: Instruction) -> int:
    register = instruction.op0_register
    return int(RegisterExt.size(register) if register else MemorySizeExt.size(instruction.memory_size))
