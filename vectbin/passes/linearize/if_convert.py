"""A branch whose arms only move values into registers becomes conditional moves.

This is what a compiler leaves when it turns a mask in constant-time source back into a test and a jump.
"""

from iced_x86 import Mnemonic, OpKind

from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import decode
from vectbin.codegen.inst import Inst, inst, virtual
from vectbin.codegen.linearized import LinearizedRegion, Resume, Stubs
from vectbin.codegen.relocate import condition_of
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.region import Region

_MAX_MOVES = 6
_MOVES = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.MOVSX, Mnemonic.MOVSXD)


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
    code, spare = Builder(), virtual("general")
    for position, move in enumerate(filter(None, moves)):
        target, source = move.operands
        code.put(move.name, spare.at(target.width), source)
        code.put(f"cmov{condition_of(jump, negated=position >= len(arms[0]))}", target.at(64), spare)
    stub = code.stub(rewritten.live[region.entry])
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


def _move(operation: Operation) -> Inst | None:
    instruction = operation.instruction
    if operation.access.memory or instruction.op_count != 2 or instruction.op0_kind != OpKind.REGISTER:
        return None
    fields = (*operation.access.results, *operation.access.operands)
    if any(
        field.location not in registers.GENERAL or field.location == registers.RSP or field.offset for field in fields
    ):
        return None
    move = decode(instruction)
    target, source = move.operands
    if target.kind != "general" or target.width < 32:
        return None
    if instruction.mnemonic == Mnemonic.XOR and source == target:
        return inst("mov", target.at(32), 0)
    return move if instruction.mnemonic in _MOVES and source.kind != "other" else None
