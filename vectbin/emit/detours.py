"""Lay out the code that takes the place of a region."""

from typing import TYPE_CHECKING

from vectbin.emit.marks import Mark, Role
from vectbin.emit.scratch import Piece, Site
from vectbin.program.function import Block
from vectbin.rewrite.detour import Detour, Lowered, Resume, Stubs, Text

if TYPE_CHECKING:
    from vectbin.emit.copy import Writer


def write_detour(writer: "Writer", block: Block, detour: Detour) -> None:
    """All of it unwinds as the region's start does, since no call is made and no exception can pass through."""
    copy, lowered = writer.copy, 0

    def add(origin: int, role: Role, piece: Piece) -> None:
        label, below = f"at_{copy.function:x}_{len(copy.marks)}", lowered + piece.lowered
        depth = None if detour.depth is None else detour.depth + below
        copy.marks.append(Mark(label, origin, role, block.address, below, piece.tags, depth))
        copy.lines += [f"{label}:", *piece.lines]

    copy.variables += detour.variables
    for number, stretch in enumerate(detour.stretches):
        sites = [
            Site(f".L{copy.function:x}_{block.address:x}_{number}_{n}", step.stubs, step.shift, step.predicate)
            for n, step in enumerate(stretch)
            if isinstance(step, Stubs)
        ]
        expanded = writer.scratch.expand(sites)
        for step in stretch:
            match step:
                case Text():
                    add(step.origin, step.role, Piece(list(step.lines)))
                case Stubs():
                    for piece in next(expanded):
                        add(step.origin, "added", piece)
                case Lowered():
                    lowered = step.size
                case Resume():
                    add(step.origin, "added", Piece([f"jmp {writer.label(step.block)}"]))
