"""Bring the machine state to a block that waits, and take it up again when that block runs.

The first edge to arrive leaves its state whatever its predicate, so a value that only public branches chose stays
public. A later edge replaces it if that edge is the real one.
"""

from vectbin.passes.linearize import area
from vectbin.passes.linearize.area import Area, Kept
from vectbin.passes.linearize.code import Code, memory, name


class Handover:
    """`busy` holds the locations that must survive. `edge` is the offset of an edge's predicate."""

    def __init__(self, code: Code, space: Area) -> None:
        self.code, self.space = code, space

    def leave(self, node: int, edge: int, busy: int) -> None:
        """The first edge to `node`. No flag changes."""
        kept, code = self.space.kept[node], self.code
        code.add(*(f"mov {code.slot(kept.start + at)}, {name(location)}" for location, at in kept.general))
        for register, size, at in kept.vectors:
            code.add(f"{_move(register)} {code.slot(kept.start + at, size)}, {register}")
        copies = [(source, size, kept.start + at, max(size, 4)) for source, size, at in kept.memory]
        self._copy([*copies, *([(edge, 8, kept.start, 8)] if edge != kept.start else [])], busy)

    def offer(self, node: int, edge: int, busy: int) -> None:
        """A later edge to `node`, which goes on waiting."""
        kept, code = self.space.kept[node], self.code
        with code.borrow(busy) as spare:
            code.add(f"mov {name(spare)}, {code.slot(edge)}", f"or {code.slot(kept.start)}, {name(spare)}")
            code.add(f"test {name(spare)}, {name(spare)}")
            for location, at in kept.differing_general:
                new = name(location) if location != spare else code.slot(code.lent[spare])
                home = code.slot(kept.start + at)
                code.add(f"mov {name(spare)}, {new}", f"cmove {name(spare)}, {home}", f"mov {home}, {name(spare)}")
            for source, size, at in kept.differing_memory:
                self._keep_if_real(spare, source, size, kept.start + at, kept.start + at, max(size, 4))
            self._offer_vectors(kept, spare)

    def join(self, node: int, busy: int, sure: bool) -> None:
        """The last edge to `node`, which runs next. It is `sure` to be real if nothing else waits."""
        kept, code = self.space.kept[node], self.code
        code.add(f"cmp {code.slot(area.PREDICATE)}, 0")
        code.add(*(f"cmove {name(location)}, {code.slot(kept.start + at)}" for location, at in kept.differing_general))
        if kept.differing_memory or kept.vectors or not sure:
            with code.borrow(busy) as spare:
                for target, size, at in kept.differing_memory:
                    self._keep_if_real(spare, target, size, kept.start + at, target, size)
                self._offer_vectors(kept, spare)
                if not sure:
                    code.add(f"mov {name(spare)}, {code.slot(kept.start)}")
                    code.add(f"or {code.slot(area.PREDICATE)}, {name(spare)}")
        self._take_vectors(kept)

    def take(self, node: int, busy: int, sure: bool) -> None:
        """`node` runs next, with no edge from here."""
        kept, code = self.space.kept[node], self.code
        copies = [(kept.start + at, max(size, 4), target, size) for target, size, at in kept.memory]
        self._copy([*copies, *([] if sure else [(kept.start, 8, area.PREDICATE, 8)])], busy & ~kept.locations)
        code.add(*(f"mov {name(location)}, {code.slot(kept.start + at)}" for location, at in kept.general))
        self._take_vectors(kept)

    def _operand(self, offset: int, size: int) -> str:
        return self.code.slot(offset, size) if offset < self.space.size else memory(f"rsp+{offset}", size)

    def _copy(self, copies: list[tuple[int, int, int, int]], busy: int) -> None:
        """Each is a source and its size, then a target and its size."""
        if copies:
            with self.code.borrow(busy) as spare:
                for source, read, target, written in copies:
                    self.code.fetch(spare, self._operand(source, read), read)
                    self.code.add(f"mov {self._operand(target, written)}, {name(spare, written)}")

    def _keep_if_real(self, spare: int, source: int, size: int, home: int, target: int, written: int) -> None:
        """Write to `target` what is at `source` if the zero flag is clear, and else what is kept at `home`."""
        code = self.code
        code.fetch(spare, self._operand(source, size), size)
        code.add(f"cmove {name(spare, max(size, 4))}, {code.slot(home, max(size, 4))}")
        code.add(f"mov {self._operand(target, written)}, {name(spare, written)}")

    def _offer_vectors(self, kept: Kept, spare: int) -> None:
        for register, size, at in kept.vectors:
            self.code.add(f"{_move(register)} {self.code.slot(area.STAGE, size)}, {register}")
            for offset in range(0, size, 8):
                home = kept.start + at + offset
                self._keep_if_real(spare, area.STAGE + offset, 8, home, home, 8)

    def _take_vectors(self, kept: Kept) -> None:
        for register, size, at in kept.vectors:
            self.code.add(f"{_move(register)} {register}, {self.code.slot(kept.start + at, size)}")


def _move(register: str) -> str:
    return {"x": "movups", "k": "kmovq"}.get(register[0], "vmovups")
