"""Bring the machine state to a block that waits, and take it up again when that block runs.

The first edge to arrive leaves its state whatever its predicate, so a value that only public branches chose stays
public. A later edge replaces it if that edge is the real one.
"""

from vectbin.codegen.inst import Operand
from vectbin.passes.linearize import area
from vectbin.passes.linearize.area import Area, Kept
from vectbin.passes.linearize.builder import RegionBuilder


class Phis:
    """`busy` holds the locations that must survive. `edge` is the offset of an edge's predicate."""

    def __init__(self, code: RegionBuilder, space: Area) -> None:
        self.code, self.space = code, space

    def leave(self, node: int, edge: int, busy: int) -> None:
        """The first edge to `node`. No flag changes."""
        kept, code = self.space.kept[node], self.code
        for register, at in (*kept.general, *kept.all_vectors):
            code.put(_move(register), self._home(kept, register, at), register)
        copies = [(source, size, kept.start + at, max(size, 4)) for source, size, at in kept.memory]
        self._copy([*copies, *([(edge, 8, kept.start, 8)] if edge != kept.start else [])], busy)

    def offer(self, node: int, edge: int, busy: int) -> None:
        """A later edge to `node`, which goes on waiting."""
        kept, code = self.space.kept[node], self.code
        with code.borrow(busy) as spare:
            code.put("mov", spare, code.slot(edge))
            code.put("or", code.slot(kept.start), spare)
            code.put("test", spare, spare)
            for register, at in kept.differing_general:
                self._keep_if_real(
                    spare, code.lent.get(register) or register, kept.start + at, code.slot(kept.start + at)
                )
            for source, size, at in kept.differing_memory:
                with code.on_stack(self.space, source, size, busy) as address:
                    home = code.slot(kept.start + at, max(size, 4))
                    self._keep_if_real(spare, address.at(8 * size), kept.start + at, home)
            self._offer_vectors(kept, spare)

    def join(self, node: int, busy: int, sure: bool) -> None:
        """The last edge to `node`, which runs next. It is `sure` to be real if nothing else waits."""
        kept, code = self.space.kept[node], self.code
        code.put("cmp", code.predicate, 0)
        for register, at in kept.differing_general:
            code.put("cmove", register, code.slot(kept.start + at))
        if kept.differing_memory or kept.vectors or not sure:
            with code.borrow(busy) as spare:
                for target, size, at in kept.differing_memory:
                    with code.on_stack(self.space, target, size, busy) as address:
                        self._keep_if_real(spare, address.at(8 * size), kept.start + at, address.at(8 * size))
                self._offer_vectors(kept, spare)
                if not sure:
                    code.put("mov", spare, code.slot(kept.start))
                    code.put("or", code.predicate, spare)
        self._restore(kept, kept.all_vectors)

    def take(self, node: int, busy: int, sure: bool) -> None:
        """`node` runs next, with no edge from here."""
        kept = self.space.kept[node]
        copies = [(kept.start + at, max(size, 4), target, size) for target, size, at in kept.memory]
        self._copy([*copies, *([] if sure else [(kept.start, 8, area.PREDICATE, 8)])], busy & ~kept.locations)
        self._restore(kept, [*kept.general, *kept.all_vectors])

    def _home(self, kept: Kept, register: Operand, at: int) -> Operand:
        return self.code.slot(kept.start + at, register.width // 8)

    def _restore(self, kept: Kept, registers: list[tuple[Operand, int]]) -> None:
        for register, at in registers:
            self.code.put(_move(register), register, self._home(kept, register, at))

    def _copy(self, copies: list[tuple[int, int, int, int]], busy: int) -> None:
        """Each is a source and its size, then a target and its size."""
        if copies:
            with self.code.borrow(busy) as spare:
                for source, read, target, written in copies:
                    with self.code.on_stack(self.space, source, read, busy) as address:
                        self.code.fetch(spare, address.at(8 * read))
                    with self.code.on_stack(self.space, target, written, busy) as address:
                        self.code.put("mov", address.at(8 * written), spare.at(8 * written))

    def _keep_if_real(self, spare: Operand, source: Operand, home: int, target: Operand) -> None:
        """Write `source` to `target` if the zero flag is clear, and else what is kept at `home`."""
        code, width = self.code, max(source.width, 32)
        code.fetch(spare, source)
        code.put("cmove", spare.at(width), code.slot(home, width // 8))
        code.put("mov", target, spare.at(target.width))

    def _offer_vectors(self, kept: Kept, spare: Operand) -> None:
        for register, at in kept.vectors:
            self.code.put(_move(register), self.code.slot(area.STAGE, register.width // 8), register)
            for offset in range(0, register.width // 8, 8):
                home = kept.start + at + offset
                self._keep_if_real(spare, self.code.slot(area.STAGE + offset), home, self.code.slot(home))


def _move(register: Operand) -> str:
    if register.kind == "vector":
        return "movups" if register.width == 128 else "vmovups"
    return "kmovq" if register.kind == "mask" else "mov"
