"""Compare writable tables with what they were guessed to hold, once for all the batches of a stack scope.

That stands for as long as nothing else runs, so each batch also tests a watch.
"""

from collections.abc import Collection

from vectbin.codegen import watch
from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import data
from vectbin.codegen.inst import SCOPE_BYTES, Operand, in_file, ymm

_DIFFERENCE = (SCOPE_BYTES + 128).at(64)
"""It is zero if they are all the same. It lies after the borrowed registers."""
_WATCH = SCOPE_BYTES + 144
END = _WATCH.number + watch.BYTES
"""Of what it takes of the scope's bytes."""
_VECTOR, _GROUP = 32, 128


def compare(code: Builder, tables: Collection[tuple[int, bytes]], spare: int) -> None:
    """Each has its address and its contents. It changes the flags, the vector register `spare` and the next."""
    watch.start(code, _WATCH)
    found, wanted, counter = code.general("found"), code.general("wanted"), code.general("counter")
    total, part, is_evex = ymm(spare), ymm(spare + 1), spare >= 16
    load, either, differ = "vmovdqu" + "32" * is_evex, "vpor" + "d" * is_evex, "vpxor" + "d" * is_evex
    code.put(differ, *[total.xmm] * 3)
    for start, contents in _joined(tables):
        is_looped = len(contents) % _GROUP == 0
        code.put("lea", found, in_file(start))
        code.put("lea", wanted, data(contents))
        code.put("mov", counter.at(32), 0)
        top = code.place()
        for at in range(0, _GROUP if is_looped else len(contents), _VECTOR):
            code.put(load, part, found + counter + at)
            code.put(differ, part, part, wanted + counter + at)
            code.put(either, total, total, part)
        if is_looped:
            code.put("add", counter.at(32), _GROUP)
            code.put("cmp", counter.at(32), len(contents))
            code.put("jb", top)
    code.put("vextracti32x4" if is_evex else "vextracti128", part.xmm, total, 1)
    code.put(either, total.xmm, total.xmm, part.xmm)
    code.put("vpshufd", part.xmm, total.xmm, 0x4E)
    code.put(either, total.xmm, total.xmm, part.xmm)
    code.put("vmovq", _DIFFERENCE, total.xmm)


def unless_same(code: Builder, otherwise: Operand) -> None:
    code.put("cmp", _DIFFERENCE, 0)
    code.put("jne", otherwise)
    watch.unless_undisturbed(code, _WATCH, otherwise, code.general("first"), code.general("second"))


def finish(code: Builder) -> None:
    """On every way out of the scope."""
    watch.end(code, _WATCH)


def _joined(tables: Collection[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """Those that follow one another are one."""
    runs: list[tuple[int, bytes]] = []
    for start, contents in sorted(tables):
        if runs and runs[-1][0] + len(runs[-1][1]) == start:
            runs[-1] = runs[-1][0], runs[-1][1] + contents
        else:
            runs.append((start, contents))
    return runs
