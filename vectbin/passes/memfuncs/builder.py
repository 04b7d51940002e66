"""The code of a stand-in: stage a source on the stack, shift it into place, then blend or compare under masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from vectbin.analysis.domain.intervals import Range
from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import literal
from vectbin.codegen.inst import PREDICATE, RAX, RCX, STUB_BYTES, Operand, general
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.stub import MAX_STACK
from vectbin.ir.registers import RED_ZONE
from vectbin.ir.x86 import SIZE_NAMES
from vectbin.passes.memfuncs.windows import BlockWindow

Action = Literal["move", "fill", "compare"]
_Step = Callable[[Operand | int, int], None]
"""Writes the code for some bytes, given their offset and their number."""

COUNT_SLOT, FLAGS_SLOT = STUB_BYTES + 32, STUB_BYTES + 40
"""Two qwords that are left to the code around this."""
_START, _END, _BUFFERS = STUB_BYTES, STUB_BYTES + 16, 48
_UNROLLED_WORDS = 12
_SWAP_BYTES = 32


@dataclass(frozen=True)
class BlockOperation:
    action: Action
    count: int | None
    """The register with the number of elements. With None, earlier code leaves that of the bytes in `length`."""
    element: int = 1
    value: int | None = None
    """For a fill, the register with the element, or None for zero."""
    limit: int | None = None
    """A register with the most bytes that are allowed."""


class BlockBuilder(Builder):
    """`windows` are the destination and the source, or the two sides of a comparison. It changes none of its inputs."""

    def __init__(self, job: BlockOperation, windows: Sequence[BlockWindow], lengths: Range) -> None:
        """Raises Refusal."""
        super().__init__()
        self.job, self.windows, self.lengths = job, windows, lengths
        first, last = windows[0], windows[-1]
        allowed = ~(RAX.locations | RCX.locations) & 0xFFFF if first.shared else 0  # `block_swap` saves those itself
        roles = ("first", "second", "index", "mask", "word", "left", "difference", "length")
        *scratch, length = (self.general(role, allowed) for role in roles)
        self.first, self.second, self.index, self.bits, self.word, self.left, self.difference = scratch
        self.length = length if job.count is None or job.element > 1 else general(job.count)
        self.tags.update(["limit", "retry"] if first.shared else ["limit"])
        self._buffers: dict[int, Operand] = {}
        """Where each window that is staged lies on the stack."""
        self.stack = _BUFFERS + _SWAP_BYTES * first.shared
        if job.action == "compare":
            self._size = min(first.size, last.size, lengths.high)
            for number, window in enumerate(windows):
                self._reserve(number, window.size + window.span if window.span else 0)
        else:
            self._size = last.size if first.direct else min(first.size, first.span + last.size)
            if job.action != "fill" and any(window.span or window.direct for window in windows):
                self._reserve(1, last.size + 2 * first.span + last.span + 1)
        if self.stack + RED_ZONE > MAX_STACK:
            raise Refusal(Reason.BLOCK_STACK, size=MAX_STACK // 1024)

    def _reserve(self, number: int, size: int) -> None:
        if size:
            self._buffers[number] = STUB_BYTES + self.stack
            self.stack += size + -size % 8 + 8

    def write(self) -> None:
        """A comparison leaves its result in `left`."""
        job, word = self.job, self.word
        if job.count is not None and job.element > 1:
            self.put("lea", self.length, general(job.count) * job.element)
        for start, window in zip((self.first, self.second), self.windows, strict=False):
            if window.base:
                window.base.compute(self, start, word)
            else:
                self.put("mov", start, general(window.pointer))
            if window.guarded:
                self.macro("block_outside", word, general(window.pointer), self.length, start, window.size, self.bits)
                self.macro("block_trap", word, PREDICATE)
        if job.limit is not None:
            self.put("cmp", general(job.limit), self.length)
            self.put("sbb", word, word)
            self.macro("block_trap", word, PREDICATE)
        if job.action == "compare":
            self._compare()
        else:
            self._store()
        self._over(self.stack - _BUFFERS, lambda at, _: self.add(*wipe(STUB_BYTES + _BUFFERS + at, 8)))
        if any(inst.name == "block_edge" for inst in self.insts):
            self.add(*wipe(STUB_BYTES, 32))

    def _store(self) -> None:
        target, source, word, bits = self.windows[0], self._buffers.get(1, self.second), self.word, self.bits
        if self.job.action == "fill":
            self._pattern()
        elif self._buffers:
            self._stage(1, target.span)

        def blend(at: Operand | int, size: int) -> None:
            self.fetch(word, self.second if self.job.action == "fill" else (source + at).at(8 * size))
            if target.shared:
                self.macro("block_swap", self.first + at, size, word, bits, STUB_BYTES + _BUFFERS)
            else:
                self.macro("block_blend", self.first + at, SIZE_NAMES[size], word, word.at(8 * size), bits)

        if target.direct:
            self._over_length(self._size, self._copier(self.first, source))
        elif self.lengths.exact and not target.span:
            with self.when(predicated=True):
                self.put("mov", bits, PREDICATE)
            with self.when(predicated=False):
                self.put("mov", bits, -1)
            self._either_way(blend)
        else:
            self.put("mov", self.index, self.length)
            with self.when(predicated=True):
                self.put("and", self.index, PREDICATE)
            if target.span:
                self._offset(bits, 0)
                self.put("add", self.index, bits)
                self.macro("block_edge", _START, bits, word)
            self.macro("block_edge", _END, self.index, word)
            self._either_way(self._masked(blend, from_start=bool(target.span)))

    def _either_way(self, step: _Step) -> None:
        """A source that is not staged must be read from its end if the destination starts within it."""
        if self.job.action == "fill" or self._buffers:
            self._over(self._size, step)
            return
        backwards, done = self.label(), self.label()
        self.put("mov", self.index, self.first)
        self.put("sub", self.index, self.second)
        self.put("cmp", self.index, self._size)
        self.put("jb", backwards)
        self._over(self._size, step)
        self.put("jmp", done)
        self.place(backwards)
        self._over(self._size, step, backwards=True)
        self.place(done)

    def _compare(self) -> None:
        for number in self._buffers:
            self._stage(number, 0)
        left, right, word = self._buffers.get(0, self.first), self._buffers.get(1, self.second), self.word
        is_masked = not self.lengths.exact and not any(window.direct for window in self.windows)
        state = self.left, self.difference

        def compare(at: Operand | int, size: int) -> None:
            self.fetch(word, (left + at).at(8 * size))
            mask = self.bits if is_masked else ""
            self.macro("block_compare", right + at, SIZE_NAMES[size], word, word.at(8 * size), *state, mask)

        self.put("mov", self.left, 0)
        self.put("mov", self.difference, 0)
        if is_masked:
            self.put("mov", self.index, self.length)
            self.macro("block_edge", _END, self.index, word)
            self._over(self._size, self._masked(compare, from_start=False))
        else:
            self._over_length(self._size, compare)
        self.macro("block_verdict", *state, word, self.bits)

    def _pattern(self) -> None:
        value, bits = self.job.value, 8 * self.job.element
        if value is None:
            self.put("mov", self.second, 0)
        else:
            self.fetch(self.second, general(value, bits))
            self.put("imul", self.second, literal(((1 << 64) - 1) // ((1 << bits) - 1), 8))

    def _offset(self, into: Operand, number: int) -> None:
        self.put("mov", into, general(self.windows[number].pointer))
        self.put("sub", into, (self.first, self.second)[number])

    def _stage(self, number: int, margin: int) -> None:
        """Leave a window's block in its buffer: with a `margin` at its offset in the destination, else at the start."""
        window, buffer = self.windows[number], self._buffers[number]
        copier = self._copier(buffer + margin, (self.first, self.second)[number])
        (self._over_length if window.direct else self._over)(window.size, copier)
        self._offset(self.bits, number)
        if margin:
            self._offset(self.word, 0)
            self.put("add", self.bits, margin)
            self.put("sub", self.bits, self.word)
        for bit in reversed(range((margin + window.span).bit_length())):
            # Later rounds bring bytes from less than this round's distance further on.
            needed = min(self._size + (1 << bit) - 1, margin + window.size)
            self._over(needed + -needed % 8, self._shifter(buffer, 1 << bit))

    def _over(self, size: int, step: _Step, backwards: bool = False) -> None:
        whole, index = size - size % 8, self.index
        is_unrolled = whole <= 8 * (1 if self.windows[0].shared else _UNROLLED_WORDS)
        pieces = [(at, 8) for at in range(0, whole, 8) if is_unrolled]
        pieces += [(size - size % (2 * piece), piece) for piece in (4, 2, 1) if size & piece]
        if not is_unrolled and not backwards:
            self.put("mov", index, 0)
            top = self.place()
            step(index, 8)
            self.put("add", index, 8)
            self.put("cmp", index, whole)
            self.put("jb", top)
        for piece in reversed(pieces) if backwards else pieces:
            step(*piece)
        if not is_unrolled and backwards:
            self.put("mov", index, whole)
            top = self.place()
            self.put("sub", index, 8)
            step(index, 8)
            self.put("cmp", index, 0)
            self.put("ja", top)

    def _over_length(self, most: int, step: _Step) -> None:
        """Exactly the block's bytes, whose number is public."""
        if self.lengths.exact:
            self._over(min(self.lengths.low, most), step)
            return
        length, index, word = self.bits, self.index, self.word
        self.put("mov", length, self.length)
        self.put("mov", index, 0)
        if most <= MAX_STACK:  # it changes nothing, but lets the second scan see that a buffer is not overrun
            self.put("mov", word, most)
            self.put("cmp", length, word)
            self.put("cmova", length, word)
        for size in (8, 1):
            test = self.label()
            self.put("jmp", test)
            top = self.place()
            step(index, size)
            self.put("add", index, size)
            self.place(test)
            self.put("lea", word, index + size)
            self.put("cmp", word, length)
            self.put("jbe", top)

    def _masked(self, step: _Step, from_start: bool) -> _Step:
        def masked(at: Operand | int, size: int) -> None:
            skipped, ends = at % 8 if isinstance(at, int) else 0, (literal(0, 8), literal(-1, 8))
            word = at + -skipped if skipped else at
            self.macro("block_below", self.bits, _END, word, *ends)
            if from_start:
                self.macro("block_below", self.word, _START, word, *ends)
                self.put("xor", self.bits, self.word)
            if skipped:
                self.put("shr", self.bits, 8 * skipped)
            step(at, size)

        return masked

    def _copier(self, target: Operand, source: Operand) -> _Step:
        def copy(at: Operand | int, size: int) -> None:
            self.fetch(self.word, (source + at).at(8 * size))
            self.put("mov", target + at, self.word.at(8 * size))

        return copy

    def _shifter(self, buffer: Operand, distance: int) -> _Step:
        return lambda at, _: self.macro("block_shift", buffer + at, self.bits, distance, self.word)
