"""Find instructions that read code's bytes as data. This is a search for signs, and proves no absence."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from iced_x86 import Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register
from iced_x86 import RegisterExt as Registers

from vectbin.cfg.xrefs import declared_functions, decode_all
from vectbin.elf.image import Image
from vectbin.ir.x86 import WIDE_IMMEDIATES

_STEPS, _CALL_DEPTH = 48, 2
"""How far an address is followed from the instruction that takes it."""
_STEPS_TO_TABLE = 4000
"""An unrolled cipher takes a table's address long before it reads the table."""
_READS = (OpAccess.READ, OpAccess.COND_READ)
_JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH)
_ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.R9)
_KEPT = (Register.RBX, Register.RBP, Register.R12, Register.R13, Register.R14, Register.R15)

_Place = int | tuple[int, int]
"""A register, or a stack slot as a register and an offset."""


@lru_cache(maxsize=1)
def code_readers(image: Image) -> dict[int, int]:
    """The function that each such instruction reads, by the instruction's address."""
    declared = declared_functions(image)
    functions = declared | {start for start, _ in image.code_ranges}
    found: dict[int, int] = {}
    search = _Search(image, _STEPS)
    for instruction in decode_all(image, declared):
        if instruction.is_ip_rel_memory_operand or (image.fixed_address and instruction.mnemonic == Mnemonic.MOV):
            found |= search.from_use(instruction, functions)
    return found


def is_read(image: Image, address: int, uses: Iterable[Instruction]) -> bool:
    """Whether one of the instructions that take an address leads to a read through it."""
    search = _Search(image, _STEPS_TO_TABLE)
    return any(search.from_use(use, {address}) for use in uses)


class _Search:
    def __init__(self, image: Image, steps: int) -> None:
        self.image, self._steps = image, steps
        self._factory = InstructionInfoFactory()

    def from_use(self, instruction: Instruction, functions: set[int]) -> dict[int, int]:
        if instruction.is_ip_rel_memory_operand:
            address = instruction.ip_rel_memory_address
            slot = self.image.relocations.get(address)
            if slot and instruction.mnemonic == Mnemonic.MOV:
                address = slot.target or 0
            elif instruction.mnemonic != Mnemonic.LEA:
                return {instruction.ip: address} if address in functions else {}
        else:
            address = instruction.immediate(1) if instruction.op1_kind in WIDE_IMMEDIATES else 0
        if not address or address not in functions or instruction.op0_kind != OpKind.REGISTER:
            return {}
        reader = next(self._follow(instruction.next_ip, {_place(instruction, 0)}, _CALL_DEPTH), None)
        return {} if reader is None else {reader: address}

    def _follow(self, at: int, holders: set[_Place], depth: int) -> Iterator[int]:
        """The reads through `holders` on the path from `at` that runs each loop once and takes no other branch."""
        for instruction in islice(self._path(at), self._steps):
            if not holders:
                return
            info = self._factory.info(instruction)
            # A pointer to a C++ method is also used, less one, as an offset into a virtual table.
            reads = (m for m in info.used_memory() if m.access in _READS and m.displacement_i64 != -1)
            if any(holders & {read.base, read.index} for read in reads):
                yield instruction.ip
            if instruction.flow_control in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
                if depth and instruction.near_branch_target:
                    yield from self._follow(instruction.near_branch_target, holders & {*_ARGUMENTS}, depth - 1)
                holders = {place for place in holders if place in _KEPT or isinstance(place, tuple)}
            elif instruction.mnemonic in (Mnemonic.MOV, Mnemonic.ADD, Mnemonic.LEA, Mnemonic.INC):
                _carry(instruction, holders)
            else:
                holders -= {
                    Registers.full_register(r.register) for r in info.used_registers() if r.access not in _READS
                }

    def _path(self, at: int) -> Iterator[Instruction]:
        seen = set()
        while code := self.image.read(at, 15):
            seen.add(at)
            instruction = Decoder(64, code, ip=at).decode()
            yield instruction
            at, flow = instruction.next_ip, instruction.flow_control
            target = instruction.near_branch_target
            enters_loop = flow == FlowControl.CONDITIONAL_BRANCH and target < at and target not in seen
            if flow == FlowControl.UNCONDITIONAL_BRANCH or enters_loop:
                at = target
            elif flow == FlowControl.INDIRECT_BRANCH and instruction.is_ip_rel_memory_operand:
                at = self._destination(instruction) or -1
            elif flow in (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH, FlowControl.EXCEPTION):
                return
            elif flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
                frame = self.image.frames.at(instruction.ip)
                is_last = (frame and frame.end == at) or self._never_returns(self._destination(instruction))
                at = -1 if is_last else at

    def _destination(self, instruction: Instruction) -> int | None:
        if not instruction.is_ip_rel_memory_operand:
            return instruction.near_branch_target or None
        slot = self.image.relocations.get(instruction.ip_rel_memory_address)
        return slot.target if slot else None

    def _never_returns(self, function: int | None) -> bool:
        """As a panic does not. What follows its call belongs to another path, on which the registers differ."""
        frame = self.image.frames.at(function) if function else None
        if frame is None or frame.start != function:
            return False
        flow = FlowControl.NEXT
        for instruction in Decoder(64, self.image.read(frame.start, frame.end - frame.start), ip=frame.start):
            flow = instruction.flow_control
            is_leaving = flow in _JUMPS and not frame.start <= instruction.near_branch_target < frame.end
            if is_leaving or flow == FlowControl.RETURN or instruction.is_invalid:
                return False
        return bool(flow != FlowControl.NEXT)


def _carry(instruction: Instruction, holders: set[_Place]) -> None:
    first = 1 if instruction.mnemonic == Mnemonic.MOV else 0
    sources = {_place(instruction, number) for number in range(first, instruction.op_count)}
    if instruction.mnemonic == Mnemonic.LEA:
        sources = {instruction.memory_base, instruction.memory_index}
    target = _place(instruction, 0)
    if target != Register.NONE and sources & holders:
        holders.add(target)
    else:
        holders.discard(target)


def _place(instruction: Instruction, operand: int) -> _Place:
    kind = instruction.op_kind(operand)
    if kind == OpKind.REGISTER:
        return int(Registers.full_register(instruction.op_register(operand)))
    if kind == OpKind.MEMORY and instruction.memory_base in (Register.RSP, Register.RBP):
        return instruction.memory_base, instruction.memory_displacement
    return int(Register.NONE)
