"""The start of a copy whose body runs within an outer frame."""

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RAX, RSP, general, inst, symbol
from vectbin.codegen.outer_frame import OuterFrame
from vectbin.codegen.regalloc import Piece, wipe
from vectbin.emit.copy import Copy


def call_body(copy: Copy, frame: OuterFrame) -> None:
    """It changes no register. The flags hold nothing on entry."""
    size, code = frame.size, Builder()
    for location, offset in frame.registers.items():
        code.put("mov", RSP + (offset - 8), general(location))
    for offset in frame.zeroed:
        code.add(*wipe(RSP + (offset - 8), 8))
    if frame.arguments or frame.arrays:
        code.put("mov", RSP + -8, RAX)  # the call overwrites it
        for at in range(0, frame.arguments, 8):
            code.put("mov", RAX, RSP + (size + 8 + at))
            code.put("mov", RSP + at, RAX)
        for offset, (start, count, element) in frame.arrays.items():
            code.put("mov", RAX.at(32), 1 if count is None else general(count, 32))
            code.put("imul", RAX, RAX, element)
            code.put("add", RAX, general(start))
            code.put("mov", RSP + (offset - 8), general(start))
            code.put("mov", RSP + offset, RAX)
        code.put("mov", RAX, RSP + -8)
    code.put("call", symbol(copy.block_label(copy.function)))
    code.add(*wipe(RSP, frame.arguments), inst("lea", RSP, RSP + size))
    for piece in Piece([inst("endbr64"), inst("lea", RSP, RSP + -size)]), Piece(code.insts, size), Piece([inst("ret")]):
        copy.add(copy.function, "added", piece)
