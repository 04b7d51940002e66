"""An object's dummy-slot copy on the stack, and the code that fills it and writes it back.

Two words beside the copy hold its address and the start of the object that it stands for, which is zero while it is
empty. It is filled at the first access that needs it, so a loop that runs no times never touches the object.
"""

from collections.abc import Callable
from dataclasses import dataclass

from vectbin.analysis.domain.values import Value
from vectbin.codegen.builder import Builder, left_over
from vectbin.codegen.constants import data, lanes, literal
from vectbin.codegen.inst import RCX, RSP, Operand
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.memory import shared_stores

MAX_OBJECT = 4096
"""A larger object is rewritten in place, so that a copy fits on the smallest thread stack."""
_UNROLLED = 10


@dataclass(eq=False)
class PaddedCopy:
    place: Value
    """What is known of the object's start."""
    size: int
    slot: int
    words: int
    """Where its two words are, from the program's stack pointer."""
    unit: int = 0
    """If others may be using the object, the size of its elements. A second copy then shows which of them changed."""

    @property
    def payload(self) -> int:
        return LINE - self.slot

    @property
    def lines(self) -> int:
        return -(-self.size // self.payload)

    @property
    def bytes(self) -> int:
        return self.lines * LINE * (2 if self.unit else 1)

    @property
    def room(self) -> int:
        """The stack that it takes, with its words and what aligning it may cost."""
        return 16 + self.bytes + LINE

    @property
    def moves(self) -> bool:
        """Whether it may stand for different objects in turn, such as the rows of a matrix."""
        return self.place.place is None

    @property
    def start(self) -> Operand:
        return (RSP + self.words).at(64)

    @property
    def address(self) -> Operand:
        return self.start + 8

    def pattern(self, payload: int, slot: int) -> Operand:
        """A line with one byte in the payload and another in the slot."""
        return data(bytes([payload] * self.payload + [slot] * self.slot))

    def set_up(self, code: Builder) -> None:
        """The second scan cannot follow the rounded address, and so takes all that comes from the copy as secret."""
        copy, line = code.general("copy"), code.vector("line").xmm
        code.put("mov", self.start, 0)
        code.put("lea", copy, self.start + -self.bytes)
        code.put("vmovq", line, copy)
        code.put("vpandq", line, line, literal(-LINE, 8).broadcast(64, 2))
        code.put("vmovq", self.address, line)

    def hold(self, code: Builder, start: Operand) -> None:
        """Make it stand for the object at the register `start`, if it does not yet. That register is lost."""
        done, copy, line = code.label(), code.general("copy"), code.vector("line")
        code.put("mov", code.claim(RCX), self.start)
        if self.moves:
            code.put("not", RCX)
            code.put("lea", RCX, RCX + start + 1)
            code.macro("jump_if_zero", done)
            self.write_back(code)
        else:
            code.macro("jump_unless_zero", done)

        def one(number: int, count: int = LINE) -> None:
            load_low(code, line, start + number * self.payload, count)
            self._put_line(code, number, line)

        code.put("mov", self.start, start)
        code.put("mov", copy, self.address)
        self._each_line(code, start, one)
        code.place(done)

    def write_back(self, code: Builder) -> None:
        """Leave it empty and wiped. Each whole line spills its slot into the object, and the next one mends that."""
        done, start, copy = code.label(), code.general("table"), code.general("copy")
        line, zero = code.vectors("line", "zero")

        def one(number: int, count: int = LINE) -> None:
            if not self.unit:
                code.put("vmovdqa64", line, copy + number * LINE)
            self._put_line(code, number, zero)
            if not self.unit:
                code.macro("store_low", start + number * self.payload, line, count)

        code.put("mov", code.claim(RCX), self.start)
        code.macro("jump_if_zero", done)
        code.put("mov", start, RCX)
        code.put("mov", copy, self.address)
        code.put("vpxord", zero.xmm, zero.xmm, zero.xmm)
        if self.unit:
            self._swap_changes(code, start, copy)
        self._each_line(code, start, one)
        code.put("mov", self.start, 0)
        code.place(done)

    def skip_slots(self, code: Builder, offsets: Operand, unit: int) -> None:
        inverse = lanes([-(-(1 << 16) // (self.payload // self.slot))] * 16)
        code.macro("skip_slots", offsets, code.vector("line"), (self.slot // unit).bit_length() - 1, inverse)

    def _put_line(self, code: Builder, number: int, vector: Operand) -> None:
        """In the copy, and in the second one if there is one."""
        for at in range(number * LINE, self.bytes, self.lines * LINE):
            code.put("vmovdqa64", code.general("copy") + at, vector)

    def _each_line(self, code: Builder, start: Operand, one: Callable[..., None]) -> None:
        """`one` gets a line's distance from `start` and the role `copy`; and near the object's end, its bytes."""
        full = max((self.size - LINE) // self.payload + 1, 0)
        code.repeat(full, _UNROLLED, one, {start: self.payload, code.general("copy"): LINE})
        skipped = full - left_over(full, _UNROLLED)
        for number in range(full, self.lines):
            one(number - skipped, min(self.size - number * self.payload, self.payload))

    def _swap_changes(self, code: Builder, start: Operand, copy: Operand) -> None:
        """`copy` goes round, and is then set again."""
        index, changed, within = code.general("index"), code.general("changed"), code.label()
        with shared_stores.swapping(code, registers.FLAGS):
            code.put("mov", index, 0)
            top = code.place()
            code.put("mov", changed, copy + 0)
            code.put("xor", changed, copy + self.bytes // 2)
            if self.unit < 8:
                code.put("shl", changed, 64 - 8 * self.unit)
            code.macro("store_shared_if", start + index, self.unit, copy, changed)
            code.put("add", copy, self.unit)
            code.put("lea", RCX, copy + self.slot)
            code.put("test", RCX.at(8), LINE - 1)
            code.put("jnz", within)
            code.put("mov", copy, RCX)
            code.place(within)
            code.put("add", index, self.unit)
            code.put("cmp", index, self.size - self.unit)
            code.put("jbe", top)
        code.put("mov", copy, self.address)


@dataclass(frozen=True)
class CopyView:
    """A site's reach, as a part of a copy."""

    copy: PaddedCopy
    bias: int
    """How far into the object the reach starts."""

    def keeps_whole(self, step: int, size: int) -> bool:
        """Whether no slot can come between the bytes of an element."""
        return self.copy.slot % size == 0 and (step | self.bias) % size == 0

    def locate(self, code: Builder, offsets: Operand, unit: int) -> None:
        """Turn offsets in the reach into offsets in the copy, and point the role `table` to that."""
        if self.bias:
            code.macro("all_lanes", "vpaddd", offsets, literal(self.bias // unit))
        self.copy.skip_slots(code, offsets, unit)
        code.put("mov", code.general("table"), self.copy.address)


def load_low(code: Builder, line: Operand, address: Operand, count: int) -> None:
    mask = (code.mask("tail"), literal((1 << count) - 1, 8)) if count < LINE else (0, 0)
    code.macro("load_low", line, address, count, *mask)
