"""The code that goes through one or two strings, a byte at a time, and takes no notice of where they end.

It first reads as far as all the windows reach. If the strings may go on, it then reads *stretches* that stay within one
page of each, and before every stretch asks whether to stop. That question is the only branch on a secret.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, Operand, general
from vectbin.passes.memfuncs.string_windows import End, StringWindow

STRETCH = 256
"""The most bytes in one. A whole page would hide more of a long string's length, and cost every short one for it."""


@dataclass(frozen=True)
class Count:
    """How many bytes of a string can matter."""

    most: int | None = None
    register: Operand | None = None
    """The caller's count, unless `most` says it all."""
    is_secret: bool = False
    """Whether the loop must not depend on that register."""


class Scan:
    """It changes none of its inputs."""

    def __init__(self, code: Builder, strings: Sequence[StringWindow], count: Count, *, goes_on: bool = True) -> None:
        """Without `goes_on`, the real path traps if a string leaves its window."""
        self._code, self._strings, self._count, self._goes_on = code, strings, count, goes_on
        self._index, self._end, self._open, self._spare = (
            code.general(f"scan {role}") for role in ("index", "end", "open", "spare")
        )
        self._starts = [
            general(x.window.pointer) if x.window.direct else code.general(f"scan start {x.window.pointer}")
            for x in strings
        ]

    def search(self, wanted: Operand | None, is_text: bool) -> tuple[Operand, Operand]:
        """For a byte, or with None for the terminator. Returns the number of bytes before it, and a mask if found."""
        code, spare, is_open, (string,) = self._code, self._spare, self._open, self._strings
        byte, passed, found, inside, sought = (
            code.general(f"scan {role}") for role in ("byte", "passed", "found", "inside", "sought")
        )
        code.put("mov", passed, 0)
        code.put("mov", found, 0)
        if wanted:
            code.fetch(sought, wanted.at(8))

        def step() -> None:
            address = self._starts[0] + self._index
            code.fetch(byte, address.at(8))
            if string.is_sliding:
                code.macro("string_skip", byte, inside, address, general(string.window.pointer))
            code.macro("string_find", byte, sought if wanted else 0, is_open, found, spare)
            if wanted and is_text:
                code.macro("string_end", byte, is_open)
            if string.is_sliding:
                code.put("and", inside, is_open)
            code.put("sub", passed, inside if string.is_sliding else is_open)

        self._loop(step, passed, None)
        return passed, found

    def compare(self, is_terminated: bool) -> Operand:
        """Returns the first byte that differs minus its partner, or zero.

        If both must have a terminator, only that stops it. To stop at a difference would let one who can put a guess
        across the end of a page try each byte on its own. But arrays need not go on after one.
        """
        code = self._code
        left, right, difference = (code.general(f"scan {role}") for role in ("left", "right", "difference"))
        code.put("mov", difference, 0)

        def step() -> None:
            for byte, start in zip((left, right), self._starts, strict=True):
                code.fetch(byte, (start + self._index).at(8))
            code.macro("string_compare", left, right, self._open, difference, self._spare)
            for byte in (left, right):
                code.macro("string_end", byte, self._open)

        self._loop(step, self._index, None if is_terminated else difference)
        return difference

    def _loop(self, step: Callable[[], None], passed: Operand, decided: Operand | None) -> None:
        """`passed` counts the strings' bytes. No stretch is begun once `decided` is not zero."""
        code, count, index, end = self._code, self._count, self._index, self._end
        test, done = code.label(), code.label()
        code.put("mov", index, 0)
        code.put("mov", self._open, -1)
        self._first_stretch()
        again = code.place()
        for limit in self._public_limits():
            self._at_most(limit)
        code.put("jmp", test)
        top = code.place()
        step()
        code.put("add", index, 1)
        for string, start in zip(self._strings, self._starts, strict=True):
            if string.end is End.PUBLIC:
                code.put("cmp", (start + index + -1).at(8), 0)
                code.put("je", done)
        code.place(test)
        if count.register and count.is_secret:
            code.macro("string_limit", passed, count.register, self._open, self._spare)
        code.put("cmp", index, end)
        code.put("jb", top)
        if any(string.end not in (End.SURE, End.PUBLIC) for string in self._strings):
            self._next_stretch(again, done, decided)
        code.place(done)

    def _public_limits(self) -> list[Operand | int]:
        """For the index."""
        count, slides = self._count, any(string.is_sliding for string in self._strings)
        limits: list[Operand | int] = [] if count.most is None or slides else [count.most]
        return [*limits, count.register] if count.register and not count.is_secret else limits

    def _at_most(self, limit: Operand | int) -> None:
        self._code.put("mov", self._spare, limit)
        self._code.put("cmp", self._spare, self._end)
        self._code.put("cmovb", self._end, self._spare)

    def _first_stretch(self) -> None:
        code, room = self._code, self._code.general("scan room")
        sizes = (x.window.size for x in self._strings if x.end is not End.PUBLIC)
        code.put("mov", self._end, min(sizes, default=-1))
        for window, start in zip((string.window for string in self._strings), self._starts, strict=True):
            if window.base:
                window.base.compute(code, room if window.direct else start, self._spare)
            if window.base and window.direct:
                code.put("sub", room, start)
                code.put("add", room, window.size)
                self._at_most(room)

    def _next_stretch(self, again: Operand, done: Operand, decided: Operand | None) -> None:
        code, spare, end = self._code, self._spare, self._end
        code.tags.add("limit")
        for limit in self._public_limits():
            code.put("cmp", self._index, limit)
            code.put("jae", done)
        if not self._goes_on:
            code.macro("block_trap", self._open, PREDICATE)
            return
        code.put("mov", spare, -1)
        if decided:
            code.put("cmp", decided, 1)
            code.put("sbb", spare, spare)
        with code.when(predicated=True):
            code.put("and", spare, PREDICATE)
        code.put("test", spare, self._open)
        code.put("jz", done)
        code.put("mov", end, STRETCH)
        for string, start in zip(self._strings, self._starts, strict=True):
            # One of several constants may be shorter than the count.
            if string.end not in (End.SURE, End.PUBLIC) or (string.window.base and string.window.direct):
                code.macro("string_within_page", end, start + self._index, spare)
        code.put("add", end, self._index)
        code.put("jmp", again)
