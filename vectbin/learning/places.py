"""Where the places of a policy and the operands of an instruction lie, in a thread that has stopped."""

from collections.abc import Callable
from functools import partial

from iced_x86 import Instruction, Register, RegisterExt

from vectbin.analysis.domain.places import stack_offset
from vectbin.ir import registers
from vectbin.learning import shadow
from vectbin.learning.marks import ARGUMENTS
from vectbin.learning.watch import Call
from vectbin.policy.model import RESULT, Argument
from vectbin.verification.tracer.ptrace import Registers

_LONGEST = 1 << 20


def register_name(register: int) -> str:
    """As ptrace has it."""
    return registers.general_name(RegisterExt.number(RegisterExt.full_register(register)))


def value_of(register: int, state: Registers) -> int:
    is_general = register != Register.NONE and RegisterExt.is_gpr(register)
    return int(getattr(state, register_name(register)) % (1 << 8 * RegisterExt.size(register))) if is_general else 0


def accessed_by(instruction: Instruction, state: Registers) -> int:
    index = value_of(instruction.memory_index, state) * instruction.memory_index_scale
    return int(value_of(instruction.memory_base, state) + index + instruction.memory_displacement) % (1 << 64)


def register_of(index: int) -> str | None:
    return register_name(ARGUMENTS[index]) if index < len(ARGUMENTS) else None


def address_of(place: Argument, call: Call) -> int:
    """Of its first byte. It is 0 for a value in a register, and behind a null pointer."""
    name, slot = register_of(place.index), call.registers.rsp + stack_offset(place.index)
    if not place.pointee:
        return 0 if name else slot
    address: int = getattr(call.registers, name) if name else call.thread.word(slot)
    for offset in place.path:
        address = address and call.thread.word(address + (offset or 0))
    return address and address + place.start


def declassifier(place: Argument, call: Call) -> Callable[[], None]:
    """What makes the place public once the call has returned. An unknown length ends at the first public byte."""
    if place.index == RESULT:
        return partial(call.thread.write, call.state, bytes(8))  # rax comes first

    def clear(address: int) -> None:
        held = call.thread.read(at := shadow.of_address(address), min((place.stop or _LONGEST) - place.start, _LONGEST))
        call.thread.write(at, bytes(len(held if place.stop else held.partition(b"\0")[0])))

    return partial(clear, address_of(place, call))
