"""Lay out the code that takes the place of a region."""

from dataclasses import replace

from vectbin.codegen.inst import Inst, general, inst
from vectbin.codegen.linearized import CallClone, KeepFramePointer, LinearizedRegion, Lowered, Resume, Stubs, Text
from vectbin.codegen.regalloc import Allocator, Piece, Point
from vectbin.codegen.relocate import jump
from vectbin.codegen.tags import Role
from vectbin.elf.unwind.reader import FrameTable
from vectbin.elf.unwind.row import ENTRY_STATE, RETURN_ADDRESS, RSP, RegisterRule, UnwindState
from vectbin.emit.copy import Copy, entry_label
from vectbin.ir import clone_ids, registers
from vectbin.ir.function import Block

_RBP = 6  # DWARF's number
_OUTERMOST = UnwindState(rules=(RegisterRule(RETURN_ADDRESS, "undefined"),))


def write_region(copy: Copy, allocator: Allocator, frames: FrameTable, block: Block, region: LinearizedRegion) -> None:
    """It unwinds as the region's start does, which is enough for a backtrace. No exception can pass through."""
    lowered = 0
    frame = frames.at(clone_ids.address_of(block.address))
    state = frame.state_at(clone_ids.address_of(block.address)) if frame else ENTRY_STATE
    if region.depth is not None and not state.cfa_expression:
        state = replace(state, cfa_register=RSP, cfa_offset=region.depth + 8)

    def add(origin: int, role: Role, piece: Piece) -> None:
        copy.add(origin, role, piece._replace(lowered=lowered + piece.lowered), block.address, state)

    copy.variables += region.variables
    copy.needs_target |= region.needs_target
    for number, stretch in enumerate(region.stretches):
        points = [
            Point(f".L{copy.function:x}_{block.address:x}_{number}_{n}", step.stubs, step.shift, step.predicated)
            for n, step in enumerate(stretch)
            if isinstance(step, Stubs)
        ]
        expanded = allocator.expand(points)
        for step in stretch:
            match step:
                case Text():
                    add(step.origin, step.role, Piece(step.insts))
                case Stubs():
                    for piece in next(expanded):
                        add(step.origin, "added", piece)
                case CallClone():
                    add(step.origin, "added", Piece([jump(entry_label(step.clone), "call")]))
                case Lowered():
                    lowered = step.size
                case KeepFramePointer():
                    insts, kept = _keep_frame_pointer(state, step.offset, lowered)
                    add(step.origin, "added", Piece(insts))
                    state = kept
                case Resume():
                    copy.add(step.origin, "added", Piece([jump(copy.block_label(step.block))]))


def _keep_frame_pointer(state: UnwindState, offset: int, lowered: int) -> tuple[list[Inst], UnwindState]:
    """Code that copies the caller's rbp to `offset`, and the state after it. Failing that, a backtrace ends here."""
    old = next((rule for rule in state.rules if rule.register == _RBP), None)
    if state.cfa_expression or state.cfa_register != RSP or (old and old.kind != "offset"):
        return [], _OUTERMOST
    cfa = state.cfa_offset + lowered
    frame, home = general(registers.RBP), general(registers.RSP) + offset
    insts = [inst("mov", home, frame)]
    if old:
        fetch, spare = inst("mov", frame, home + (cfa + old.number - offset)), (home + 8).at(64)
        insts = [inst("mov", spare, frame), fetch, *insts, inst("mov", frame, spare), inst("mov", spare, 0)]
    rules = (*(rule for rule in state.rules if rule is not old), RegisterRule(_RBP, "offset", offset - cfa))
    return insts, replace(state, rules=tuple(sorted(rules)))
