"""A branch whose arms only move values into registers becomes conditional moves.

This is what a compiler leaves when it turns a mask in constant-time source back into a test and a jump.
"""

from iced_x86 import Mnemonic, OpKind

from vectbin.codegen.linearized import LinearizedRegion, Resume, Stubs
from vectbin.codegen.relocate import CONDITIONS
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.region import Region

_MAX_MOVES = 6
_EXTENSIONS = {Mnemonic.MOV: "mov", Mnemonic.MOVZX: "movzx", Mnemonic.MOVSX: "movsx", Mnemonic.MOVSXD: "movsxd"}

_Move = tuple[int, str, int, str]
"""The register written, the instruction, the width that it writes, and its source."""


def as_moves(facts: Facts, region: Region, rewritten: Rewritten) -> LinearizedRegion | None:
    head, end = region.blocks[region.entry], region.ends[region.landing]
    jump = head.operations[-1]
    if len(head.operations) > 1 or not jump.instruction.is_jcc_short_or_near:
        return None
    arms = [_arm(region, successor) for successor in head.successors]
    if arms[0] is None or arms[1] is None or len(arms[0]) + len(arms[1]) > _MAX_MOVES:
        return None
    operations = [*arms[0], *arms[1]]
    moves = [_move(operation) for operation in operations]
    flags_kept = not any(op.access.flags_written & rewritten.live[region.landing] for op in operations)
    if None in moves or not flags_kept or any(op.address in rewritten.instead | rewritten.before for op in operations):
        return None
    spare, first = Virtual(Bank.GENERAL), len(arms[0])

    def render(assigned: Assignment) -> list[str]:
        lines = []
        for number, (target, mnemonic, width, source) in enumerate(filter(None, moves)):
            condition = CONDITIONS[jump.instruction.condition_code - 1 ^ (number >= first)]
            lines.append(f"{mnemonic} {assigned.name(spare, width)}, {source}")
            lines.append(f"cmov{condition} {registers.general_name(target)}, {assigned.name(spare)}")
        return lines

    used = 0
    for operation in operations:
        used |= operation.access.reads | operation.access.writes
    stub = Stub(render, (spare,), ~rewritten.live[region.entry] & ~used, used)
    following = end.successors[0] if end.successors and facts.function.blocks[end.successors[0]].operations else None
    return LinearizedRegion([[Stubs(jump.address, [stub]), Resume(jump.address, following or end.address)]])


def _arm(region: Region, at: int) -> list[Operation] | None:
    """The instructions from a block to the landing, if no other branch lies between."""
    operations: list[Operation] = []
    for _ in region.blocks:
        if at == region.landing:
            return operations
        block = region.blocks.get(at)
        if block is None or len(block.successors) != 1:
            break
        idle = (op for op in block.operations if op.flow is not Flow.JUMP and op.instruction.mnemonic != Mnemonic.NOP)
        operations += idle
        at = block.successors[0]
    return None


def _move(operation: Operation) -> _Move | None:
    instruction = operation.instruction
    if operation.access.memory or instruction.op_count != 2 or instruction.op0_kind != OpKind.REGISTER:
        return None
    fields = (*operation.access.results, *operation.access.operands)
    if any(
        field.location not in registers.GENERAL or field.location == registers.RSP or field.offset for field in fields
    ):
        return None
    target = registers.fields(instruction.op0_register)
    if not target or target[0].width < 32:
        return None
    location, _, width = target[0]
    from_register = instruction.op1_kind == OpKind.REGISTER
    if instruction.mnemonic == Mnemonic.XOR and from_register and instruction.op0_register == instruction.op1_register:
        return location, "mov", 32, "0"
    if instruction.mnemonic not in _EXTENSIONS:
        return None
    if not from_register:
        return location, "mov", width, hex(instruction.immediate(1) % (1 << width))
    source = registers.fields(instruction.op1_register)
    mnemonic = _EXTENSIONS[instruction.mnemonic]
    return (location, mnemonic, width, registers.general_name(source[0].location, source[0].width)) if source else None
