"""Where a stub can read a term that the program has computed."""

from dataclasses import dataclass

from iced_x86 import Register

from vectbin.analysis.bounds.terms import BlockTerms, Term
from vectbin.analysis.domain.roots import GLOBALS
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Assignment, old_address
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.x86 import SIZE_NAMES


@dataclass(frozen=True)
class TermLocation:
    """A register, or memory at an offset from a register or, with no location, in the file."""

    location: int | None
    offset: int | None = None

    @property
    def reads(self) -> int:
        return 0 if self.location is None else 1 << self.location

    @property
    def in_memory(self) -> bool:
        return self.offset is not None

    def operand(self, assigned: Assignment, size: int, skip: int = 0) -> str:
        """`size` bytes of it. Only memory can `skip` its first bytes."""
        if self.offset is None:
            assert self.location is not None and not skip
            return registers.general_name(self.location, 8 * size)
        offset = self.offset + skip
        address = f"rip+{old_address(offset)}" if self.location is None else assigned.at(self.location, offset)
        return f"{SIZE_NAMES[size]} ptr [{address}]"


def find(terms: BlockTerms, term: Term, position: int, live: int) -> TermLocation | None:
    for location in terms.registers_with(term, position, live):
        if location != registers.RSP:
            return TermLocation(location)
    for home in terms.homes_of(term, position):
        if home.root == GLOBALS:
            return TermLocation(None, home.offset)
        if near := terms.register_near(home.root, position, live):
            return TermLocation(near[0], home.offset - near[1])
    return None


def memory_address(operation: Operation, assigned: Assignment) -> str:
    """The address of an instruction's memory operand."""
    instruction = operation.instruction
    if instruction.is_ip_rel_memory_operand:
        return f"rip+{old_address(instruction.ip_rel_memory_address)}"
    offset = (instruction.memory_displacement + (1 << 63)) % (1 << 64) - (1 << 63)
    base, index = (registers.fields(name) for name in (instruction.memory_base, instruction.memory_index))
    text = assigned.at(base[0].location, offset) if base else str(offset)
    return f"{text}+{registers.general_name(index[0].location)}*{instruction.memory_index_scale}" if index else text


def offset_from(operation: Operation, assigned: Assignment, start: str, into: str) -> list[str]:
    """Subtract the register `start` from an instruction's address, without changing a flag."""
    address = memory_address(operation, assigned)
    return [f"lea {into}, [{address}]", f"not {into}", f"lea {into}, [{into}+{start}]", f"not {into}"]


def check_plain_address(operation: Operation) -> None:
    instruction = operation.instruction
    used = (field for name in (instruction.memory_base, instruction.memory_index) for field in registers.fields(name))
    if instruction.memory_segment in (Register.FS, Register.GS) or any(field.width != 64 for field in used):
        raise Refusal(Reason.ODD_ADDRESS)


def memory_operand(operation: Operation, assigned: Assignment, size: int) -> str:
    return f"{SIZE_NAMES[size]} ptr [{memory_address(operation, assigned)}]"
