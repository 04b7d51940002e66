"""The loops over an array's vectors. The role `table` has its start, and `index` the offset that is next.

For shared bytes in a process with one thread, each step is a restartable sequence. Its store is its last instruction,
so an aborted one has changed nothing, and the sweep goes on from there by other means. One sequence with several stores
could not tell which of them were made. When an abort comes depends on no secret, and a tracer that single-steps aborts
the first step every time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import RAX, Operand, ymm

BYTES = 40
"""Of memory for a sweep: the offset below which it has finished, and the descriptor of its sequence."""
_DESCRIPTOR = 8
_LANE_TYPES = {1: "b", 2: "w", 4: "d", 8: "q"}


def neutral(operation: str) -> int:
    """The operand with which an update changes nothing."""
    return -1 if operation == "and" else 0


def each(dword: int, bits: int) -> Operand:
    """A constant vector."""
    return lanes([dword] * 16).at(bits)


class Change(ABC):
    """Its code keeps rax and rcx. With 256 bits it changes ymm8-15."""

    def __init__(self, code: Builder, bits: int, size: int, operation: str) -> None:
        """`size` and `operation` are as for `SharedStore`."""
        self.code, self.bits, self.size, self.operation = code, bits, size, operation
        self.is_wide, self.lane_type = bits == 512, _LANE_TYPES[size]
        self.move = "vmovdqu64" if self.is_wide else "vmovdqu"
        self.line = code.vector("line") if self.is_wide else ymm(15)
        """It gets a vector's new contents."""

    @abstractmethod
    def aim(self, finished: Operand) -> None:
        """At the vectors from `index` on, but at no offset below the qword `finished`. The role `limit` is scratch."""

    @abstractmethod
    def choose(self) -> None:
        """Find what happens to the next vector. It leaves `line` alone."""

    @abstractmethod
    def apply(self, old: Operand) -> None:
        """To that vector, which is in memory."""

    def enter(self) -> Operand:
        """Begin the loop, and return the label of its top."""
        return self.code.place()

    def repeat(self, top: Operand) -> None:
        """Go to `top` if a comparison gave less or equal."""
        self.code.put("jle", top)

    def vectors(self, *roles: str) -> tuple[Operand, ...]:
        return self.code.vectors(*roles) if self.is_wide else tuple(map(ymm, range(8, 8 + len(roles))))

    def mnemonic(self, operation: str) -> str:
        return f"vpadd{self.lane_type}" if operation == "add" else f"vp{operation}" + "d" * self.is_wide


class VectorSweep:
    """Each way to sweep goes to `done`, or else falls through with `index` at the first element that is left."""

    def __init__(self, change: Change, last: Operand | int, scratch: Operand, done: Operand) -> None:
        """`last` is the last element's offset, and `scratch` the address of `BYTES`."""
        self.change, self.code, self.last, self.scratch, self.done = change, change.code, last, scratch, done
        self.table, self.index, self.limit = map(self.code.general, ("table", "index", "limit"))
        self.size, self.finished = change.bits // 8, scratch.at(64)
        self.vector = (self.table + self.index).at(change.bits)

    def owned(self) -> None:
        otherwise = self.code.label()
        self._begin(otherwise)
        self._passes(self._rewrite, self.done)
        self.code.place(otherwise)

    def restartable(self, alone: str) -> None:
        """`alone` is the flag for `unless_alone`. It changes rax and rcx."""
        code = self.code
        start, stop, abort, over, otherwise = (code.label() for _ in range(5))

        def step() -> None:
            code.macro("set_rseq", RAX)
            code.place(start)
            self._rewrite()
            code.place(stop)

        self._begin(otherwise)
        code.macro("unless_alone", otherwise, alone)
        code.macro("find_rseq", otherwise)
        code.macro("describe_rseq", self.scratch + _DESCRIPTOR, start, stop, abort)
        self._passes(step, over)
        code.place(over)
        code.macro("set_rseq", 0)
        code.put("jmp", self.done)
        code.macro("rseq_signature")
        code.place(abort)
        code.put("cmp", self.index, self.finished)
        code.put("cmovb", self.index, self.finished)
        code.place(otherwise)

    def _begin(self, otherwise: Operand) -> None:
        self._limit_to_last()
        self.code.put("cmp", self.index, self.limit)
        self.code.put("jg", otherwise)
        self.code.put("mov", self.finished, self.index)

    def _limit_to_last(self) -> None:
        """Set `limit` to the offset of the vector that ends with the last element. No flag changes."""
        short = self.change.size - self.size
        if isinstance(self.last, int):
            self.code.put("mov", self.limit, self.last + short)
        else:
            self.code.put("lea", self.limit, self.last + short)

    def _passes(self, step: Callable[[], None], over: Operand) -> None:
        """Up to three: a vector before the aligned ones, those, and one after them."""
        code, index, limit = self.code, self.index, self.limit
        again, skew = code.place(), self.size - self.change.size
        code.put("mov", index.at(32), index.at(32))  # so that the second scan sees no address below the array
        self.change.aim(self.finished)
        code.put("lea", limit, self.table + index)
        code.put("test", limit.at(8), skew)
        self._limit_to_last()
        code.put("cmovnz", limit, index)
        self._loop(step)
        code.put("cmp", index, self.last)
        code.put("ja", over)
        code.put("mov", self.finished, index)
        code.put("lea", limit, self.table + index)
        code.put("and", limit.at(32), skew)
        code.put("sub", index, limit)
        self._limit_to_last()
        code.put("cmp", index, limit)
        code.put("jbe", again)
        code.put("mov", index, limit)
        code.put("jmp", again)

    def _loop(self, step: Callable[[], None]) -> None:
        code = self.code
        top = self.change.enter()
        self.change.choose()
        step()
        code.put("add", self.index.at(32), self.size)
        code.put("cmp", self.index, self.limit)
        self.change.repeat(top)

    def _rewrite(self) -> None:
        self.change.apply(self.vector)
        self.code.put(self.change.move, self.vector, self.change.line)
