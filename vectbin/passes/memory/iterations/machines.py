"""What differs between the targets: whose vector registers a batch works in, and how it sweeps a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import Operand, virtual
from vectbin.codegen.parking import zero
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.memory.avx2_sse2.builder import REGISTERS, Abilities
from vectbin.passes.memory.iterations.frame import SLOT, Frame
from vectbin.passes.memory.iterations.recurrence import LANES
from vectbin.passes.memory.vectorize import pages
from vectbin.passes.memory.vectorize.borrowing import SETTLE
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder
from vectbin.passes.memory.vectorize.dwordwise.fetch import Fetcher, lines_at
from vectbin.passes.unit import Unit

BITS = 32 * LANES


class Machine(VectorBuilder, ABC):
    """It writes the code of one batch."""

    choices: dict[str, Iterable[int]]
    """The registers of each kind but the general one."""
    kept_bytes: int
    step: int
    """The bytes of a table that one load of a sweep reads."""
    least_bytes = 0
    """What an iteration must sweep for a batch to take fewer instructions than the loop."""

    def __init__(self, dwords: int) -> None:
        super().__init__(dwords, live=0)
        self.whole = max(self.whole, BITS)

    @abstractmethod
    def enter(self, frame: Frame) -> None: ...

    @abstractmethod
    def leave(self, frame: Frame) -> None:
        """Wipe the slots and the registers."""

    @abstractmethod
    def sweep(self, table: Operand, size: int, index: Vector, masked: pages.Masked | None) -> Vector:
        """Of so many bytes from the address in a register."""


class _Avx2(Machine):
    choices = {"vector": REGISTERS}  # noqa: RUF012
    kept_bytes, step = 16 * len(REGISTERS), SLOT

    def __init__(self, settles: bool) -> None:
        super().__init__(4)
        self._settles = settles

    def enter(self, frame: Frame) -> None:
        self.macro("avx2_keep", frame.kept, len(REGISTERS))

    def leave(self, frame: Frame) -> None:
        if self._settles:
            self.macro(SETTLE)
            self.tags.add("guard")
        self.macro("avx2_give_back", frame.kept, len(REGISTERS), frame.size - frame.scalar_bytes)

    def sweep(self, table: Operand, size: int, index: Vector, masked: pages.Masked | None) -> Vector:
        out, *scratch = (self.scratch(BITS) for _ in range(4))
        counter = virtual("general")
        masks = (masked.needed.register, masked.pages + counter, lanes([])) if masked else ()
        rows = table + counter, counter.at(32), size, lanes([1] * LANES)
        self.macro("avx2_lanes", out, *scratch, index.register, *rows, *masks)
        return self.copy(out)


class _Avx512(Machine):
    """Its registers are free."""

    choices = {"vector": range(16, 28), "mask": range(1, 8)}  # noqa: RUF012
    kept_bytes, step, least_bytes = 0, LINE, 2048

    def __init__(self) -> None:
        super().__init__(16)

    def enter(self, frame: Frame) -> None:
        pass

    def leave(self, frame: Frame) -> None:
        vectors = [Operand("vector", BITS, number) for number in self.choices["vector"]]
        self.add(*map(zero, (*vectors, *(Operand("mask", 64, number) for number in self.choices["mask"]))))
        for at in range(0, frame.size - frame.scalar_bytes, SLOT):
            self.put("vmovdqu32", frame.kept + at, vectors[0])

    def sweep(self, table: Operand, size: int, index: Vector, masked: pages.Masked | None) -> Vector:
        lines = masked.load if masked else lines_at(table + 0)
        return Fetcher(self, index, LANES).in_place(lines, size // LINE, narrow=False)


def machine_for(unit: Unit) -> Machine | None:
    """None if the function or its callers have a use for the registers."""
    if unit.target.vector_bits == 512:
        return _Avx512() if registers.has_avx512_scratch(unit.rewritten.free) else None
    abilities = Abilities.of(unit)
    return _Avx2(abilities.settles) if abilities.macros == "avx2" else None
