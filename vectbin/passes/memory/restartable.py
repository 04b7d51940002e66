"""Sweep shared bytes a vector at a time, in a process with one thread. Each step is a restartable sequence.

A step's store is its last instruction, so an aborted one has changed nothing, and the sweep goes on from there by
other means. When that happens depends on no secret. A tracer that single-steps aborts the first step every time.
"""

from typing import NamedTuple

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import RAX, Operand, ymm

BYTES = 32
"""Of memory for the descriptor."""
_OPERATIONS = {"add": "vpaddq", "and": "vpand", "or": "vpor", "xor": "vpxor"}
_CHOOSE = 0xD8
"""For `vpternlog`: the second operand where the third is set, and else the first."""


class Change(NamedTuple):
    """What happens to one qword."""

    target: Operand
    """A register with its offset."""
    operation: str
    operand: Operand
    mask: Operand | None
    """Both are addresses of qwords. Without a mask, all of it changes."""


def sweep(code: Builder, bits: int, change: Change, descriptor: Operand, done: Operand, otherwise: Operand) -> None:
    """Take vectors from the role `index` while it is at most `limit`, and go to `done`. If aborted, fall through.

    It changes rax, rcx and the flags, and with 256 `bits`, ymm8-15.
    """
    table, index, limit = map(code.general, ("table", "index", "limit"))
    roles = ("offsets", "sought", "stride", "operand", "changing", "chosen", "old", "new")
    vectors = code.vectors(*roles) if bits == 512 else map(ymm, range(8, 16))
    offsets, sought, stride, operand, changing, chosen, old, new = vectors
    size, suffix = bits // 8, "64" * (bits == 512)
    start, stop, abort = (code.label() for _ in range(3))

    code.macro("find_rseq", otherwise)
    code.macro("describe_rseq", descriptor, start, stop, abort)
    for vector, register in ((offsets, index), (sought, change.target)):
        code.put("vmovq", vector.xmm, register)
        code.put("vpbroadcastq", vector, vector.xmm)
    code.put("vpaddq", offsets, offsets, lanes(range(0, 64, 8), 8).at(bits))
    code.put(f"vmovdqa{suffix}", stride, lanes([size] * 8, 8).at(bits))
    code.put("vpbroadcastq", operand, change.operand.at(64))
    code.put("vpbroadcastq", changing, (change.mask or lanes([-1], 8)).at(64))

    more = code.place()
    if bits == 512:
        code.put("vpcmpeqq", code.mask("hit"), offsets, sought)
        code.put("vmovdqa64", chosen, changing, mask=code.mask("hit"), zeroing=True)
    else:
        code.put("vpcmpeqq", chosen, offsets, sought)
        code.put("vpand", chosen, chosen, changing)
    code.put("vpaddq", offsets, offsets, stride)
    code.macro("set_rseq", RAX)
    code.place(start)
    code.put(f"vmovdqu{suffix}", old, (table + index).at(bits))
    if name := _OPERATIONS.get(change.operation):
        code.put(name + "q" * (bits == 512 and change.operation != "add"), new, old, operand)
    if bits == 512:
        code.put("vpternlogq", old, new if name else operand, chosen, _CHOOSE)
    else:
        code.put("vpblendvb", old, old, new if name else operand, chosen)
    code.put(f"vmovdqu{suffix}", (table + index).at(bits), old)
    code.place(stop)
    code.put("add", index, size)
    code.put("cmp", index, limit)
    code.put("jle", more)
    code.macro("set_rseq", 0)
    code.put("jmp", done)
    code.macro("rseq_signature")
    code.place(abort)
