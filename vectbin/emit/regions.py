"""Lay out the code that takes the place of a region."""

from dataclasses import replace

from vectbin.codegen.linearized import KeepFramePointer, LinearizedRegion, Lowered, Resume, Stubs, Text
from vectbin.codegen.regalloc import Piece, Scratch, Site
from vectbin.elf.unwind.reader import FrameTable
from vectbin.elf.unwind.row import ENTRY_STATE, RETURN_ADDRESS, RSP, RegisterRule, UnwindState
from vectbin.emit.copy import Copy
from vectbin.emit.marks import Mark, Role
from vectbin.ir import clone_ids
from vectbin.ir.function import Block

_RBP = 6  # DWARF's number
_OUTERMOST = UnwindState(rules=(RegisterRule(RETURN_ADDRESS, "undefined"),))


def write_region(copy: Copy, scratch: Scratch, frames: FrameTable, block: Block, detour: LinearizedRegion) -> None:
    """It unwinds as the region's start does, which is enough for a backtrace. No exception can pass through."""
    lowered = 0
    frame = frames.at(clone_ids.address_of(block.address))
    state = frame.state_at(clone_ids.address_of(block.address)) if frame else ENTRY_STATE
    if detour.depth is not None and not state.cfa_expression:
        state = replace(state, cfa_register=RSP, cfa_offset=detour.depth + 8)

    def add(origin: int, role: Role, piece: Piece) -> None:
        label, below = f"at_{copy.function:x}_{len(copy.marks)}", lowered + piece.lowered
        copy.marks.append(Mark(label, origin, role, block.address, below, piece.tags, state))
        copy.lines += [f"{label}:", *piece.lines]

    copy.variables += detour.variables
    copy.needs_target |= detour.needs_target
    for number, stretch in enumerate(detour.stretches):
        sites = [
            Site(f".L{copy.function:x}_{block.address:x}_{number}_{n}", step.stubs, step.shift, step.predicate)
            for n, step in enumerate(stretch)
            if isinstance(step, Stubs)
        ]
        expanded = scratch.expand(sites)
        for step in stretch:
            match step:
                case Text():
                    add(step.origin, step.role, Piece(list(step.lines)))
                case Stubs():
                    for piece in next(expanded):
                        add(step.origin, "added", piece)
                case Lowered():
                    lowered = step.size
                case KeepFramePointer():
                    lines, kept = _keep_frame_pointer(state, step.offset, lowered)
                    add(step.origin, "added", Piece(lines))
                    state = kept
                case Resume():
                    label = f"at_{copy.function:x}_{len(copy.marks)}"
                    copy.marks.append(Mark(label, step.origin, "added", step.origin))
                    copy.lines += [f"{label}:", f"jmp {copy.block_label(step.block)}"]


def _keep_frame_pointer(state: UnwindState, offset: int, lowered: int) -> tuple[list[str], UnwindState]:
    """Code that copies the caller's rbp to `offset`, and the state after it. Failing that, a backtrace ends here."""
    old = next((rule for rule in state.rules if rule.register == _RBP), None)
    if state.cfa_expression or state.cfa_register != RSP or (old and old.kind != "offset"):
        return [], _OUTERMOST
    cfa = state.cfa_offset + lowered
    lines = [f"mov [rsp+{offset}], rbp"]
    if old:
        spare = f"qword ptr [rsp+{offset + 8}]"
        fetch = f"mov rbp, [rsp+{cfa + old.number}]"
        lines = [f"mov {spare}, rbp", fetch, *lines, f"mov rbp, {spare}", f"mov {spare}, 0"]
    rules = (*(rule for rule in state.rules if rule is not old), RegisterRule(_RBP, "offset", offset - cfa))
    return lines, replace(state, rules=tuple(sorted(rules)))
