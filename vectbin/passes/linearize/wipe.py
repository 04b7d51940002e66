"""On the way out of a region, clear what its decoys and its own code have left on the stack.

What is still needed has been put back as the real path left it. All else that they wrote is dead, and may hold a
secret that the original never put there. Registers need no wipe: all are live at a call or a return.

A clone clears what its real path wrote too. Its frame lies deeper than the callee's did, where the program's own wipe
of the stack may not reach.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby

from vectbin.analysis.domain.roots import FAR
from vectbin.codegen.inst import Operand
from vectbin.codegen.rewritten import Rewritten
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.builder import RegionBuilder
from vectbin.passes.linearize.decoys import Decoy
from vectbin.passes.linearize.schedule import Schedule
from vectbin.passes.linearize.slots import Slots

_UNROLLED_BYTES = 256


def wipe(
    code: RegionBuilder,
    rewritten: Rewritten,
    schedule: Schedule,
    space: Area,
    slots: Slots,
    chosen: Mapping[int, Decoy],
) -> None:
    region, written = schedule.region, 0
    blocks = [region.blocks[at] for at in sorted(schedule.predicated)]
    operations = [operation for block in blocks for operation in block.operations]
    for block in blocks:
        written |= slots.written_by(block)
    for decoy in (chosen[operation.address] for operation in operations if operation.address in chosen):
        if decoy.outright and decoy.window:
            written |= slots.bytes(decoy.window.low, decoy.window.high + decoy.use.size)
    live = rewritten.live[region.landing]
    dead = slots.bytes(-FAR, 0) & written if region.is_clone else written & slots.dead_after()
    for root in slots.roots_of(dead):
        for start, stop in _runs(dead & slots.bytes(-FAR, FAR, root)):
            with code.on_stack(space, start + slots.floor - space.bottom, stop - start, live) as address:
                _clear(code, address, stop - start, live)
    for offset in sorted(code.touched):
        code.put("mov", code.slot(offset), 0)


def _runs(members: int) -> Iterator[tuple[int, int]]:
    start = 0
    for bit, run in groupby(reversed(f"{members:b}")):
        stop = start + len(list(run))
        yield from [(start, stop)] * (bit == "1")
        start = stop


def _clear(code: RegionBuilder, start: Operand, size: int, live: int) -> None:
    done = size & -8 if size > _UNROLLED_BYTES else 0
    if done:
        with code.keeping_flags(live, live), code.borrow(live) as index:
            code.put("mov", index, 0)
            top = code.place()
            code.put("mov", (start + index).at(64), 0)
            code.put("add", index, 8)
            code.put("cmp", index, done)
            code.put("jb", top)
    while done < size:
        piece = min(8, 1 << (size - done).bit_length() - 1)
        code.put("mov", (start + done).at(8 * piece), 0)
        done += piece
