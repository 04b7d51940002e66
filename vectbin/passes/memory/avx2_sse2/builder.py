"""Write a stub for either instruction set: its macros, its constants and its loops."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Literal

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import data, literal
from vectbin.codegen.inst import PREDICATE, RCX, Operand, xmm
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.passes.unit import Unit

MacroSet = Literal["avx2", "sse2"]
"""A folder of `stubs/`. The avx2 target uses sse2's in a function that needs the upper halves of ymm8-15."""
GROUP: dict[MacroSet, int] = {"avx2": 128, "sse2": 64}
"""The bytes of a table that one step of a sweep covers."""
REGISTERS = range(8, 16)
BORROWED = sum(map(registers.vector_bits, REGISTERS))
X12, X13, X14, X15 = map(xmm, range(12, 16))
"""A select takes an offset in xmm12, and leaves its element in xmm13."""
_UNROLLED_GROUPS = 4


@dataclass(frozen=True)
class Abilities:
    """What the stubs of one function may do."""

    macros: MacroSet
    masks: bool
    """Whether a load may have a secret mask."""
    settles: bool
    """Whether to clear the upper halves after 256-bit code, which the function and its callers do not use."""

    @classmethod
    def of(cls, unit: Unit) -> "Abilities":
        uppers = reduce(or_, unit.rewritten.live.values(), 0) & registers.UPPER_HALVES
        # Even a 128-bit AVX instruction clears the rest of its register, of which AVX2 can save only a part.
        is_wide = unit.target.vector_bits == 256 and not uppers & BORROWED
        return cls("avx2" if is_wide else "sse2", is_wide and not unit.options.channels.doit, is_wide and not uppers)


class NarrowBuilder(Builder):
    """Its code may change xmm8-15, and the flags unless one is `live`."""

    def __init__(self, macros: MacroSet, live: int = registers.EVERYTHING) -> None:
        super().__init__()
        self.macros, self.live = macros, live

    def finish(self) -> Stub:
        return self.stub(self.live)

    def either(self, name: str, *arguments: Operand | int | str) -> None:
        """A macro that both sets have."""
        self.macro(f"{self.macros}_{name}", *arguments)

    def move(self, name: str, target: Operand, source: Operand) -> None:
        """By the name of the SSE2 instruction, as in `apply`."""
        self.put("v" * (self.macros == "avx2") + name, target, source)

    def apply(self, name: str, target: Operand, source: Operand | int) -> None:
        if self.macros == "avx2":
            self.put(f"v{name}", target, target, source)
        else:
            self.put(name, target, source)

    def constants(self, unit: int) -> Operand:
        """What stubs/sse2/select.s calls `k`."""
        units = bytes(offset & -unit for offset in range(128))
        within = (GROUP[self.macros] - unit).to_bytes(32, "little")
        return data(units + within + bytes(32) + b"\xff" * 32)

    def guard(self, span: int, outside: Operand) -> None:
        """Go to `outside` on the real path if the role `offset` is above `span`."""
        inside = self.label()
        self.tags.add("guard")
        self.move("movq", X12, self.general("offset"))
        self.move("movdqa", X13, literal(span, 16))
        self.apply("psubq", X13, X12)
        self.apply("por", X13, X12)  # negative <=> outside
        with self.when(predicated=True):
            self.move("movq", X12, PREDICATE.at(64))
            self.apply("pand", X13, X12)
        self.apply("psrlq", X13, 63)
        self.move("movq", self.claim(RCX), X13)
        self.put("jrcxz", inside)
        self.put("jmp", outside)
        self.place(inside)

    def settle(self) -> None:
        """Clear the upper halves, where that is safe.

        To the second scan, a register's upper half is as secret as its lower one, so the test is tagged.
        """
        self.claim(RCX)
        self.tags.add("guard")
        self.either("settle")

    def sweep(self, extent: int, counter: Operand, name: str, *arguments: Operand | int | str) -> None:
        """The macro `name` gets the address and size of each group from the role `table` on, and the `arguments`.

        Where it can, a loop ends by a comparison of `counter`, from which the second scan learns how far it reaches.
        """
        table, group = self.general("table"), GROUP[self.macros]
        whole = extent - extent % group
        if whole <= _UNROLLED_GROUPS * group:
            for at in range(0, whole, group):
                self.either(name, table + at, group, *arguments)
        elif self.live & registers.FLAGS:
            self.put("mov", self.claim(RCX), -whole)
            top, end = self.place(), self.label()
            self.either(name, table + RCX + whole, group, *arguments)
            self.put("lea", RCX, RCX + group)
            self.put("jrcxz", end)
            self.put("jmp", top)
            self.place(end)
        else:
            self.put("mov", counter.at(32), 0)
            top = self.place()
            self.either(name, table + counter, group, *arguments)
            self.put("add", counter.at(32), group)
            self.put("cmp", counter.at(32), whole)
            self.put("jb", top)
        if extent > whole:
            self.either(name, table + whole, extent - whole, *arguments)


def settled(live: int) -> NarrowBuilder:
    """Code that starts by clearing the upper halves."""
    code = NarrowBuilder("avx2", live)
    code.settle()
    return code


def unit_for(size: int) -> int:
    """The least power of two that holds an element."""
    return 1 << (size - 1).bit_length()
