"""Where the places of a policy lie, in a thread that has stopped at a function's first instruction."""

from collections.abc import Callable
from functools import partial

from iced_x86 import RegisterExt

from vectbin.analysis.domain.places import stack_offset
from vectbin.ir import registers
from vectbin.learning import shadow
from vectbin.learning.translate import ARGUMENTS
from vectbin.learning.watch import Call
from vectbin.policy.model import RESULT, Argument

_LONGEST = 1 << 20


def register_name(register: int) -> str:
    """As ptrace has it."""
    return registers.general_name(RegisterExt.number(RegisterExt.full_register(register)))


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
