"""Stores to bytes that are not owned: sweeps in atomic steps, the same on every target.

No step touches a byte outside the reach. Where the elements lie side by side a step swaps an aligned qword, and the
elements that are left over, or whose qword someone else is changing, go one by one. A process with one thread takes
whole vectors where it can (`steps`). Failing that, it makes an update to every element, with an operand that
changes nothing for all but one.

Where the bytes are not shown to be writable either, the sweep goes by pages, and enters only one that a real store
shows to be. With all the bytes on one page that is always so. Otherwise the trace shows the page of the store.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RAX, RCX, Operand
from vectbin.codegen.reasons import Reason
from vectbin.elf.headers import PAGE
from vectbin.options import Options
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.steps import vectors
from vectbin.passes.memory.steps.one_store import NOWHERE, OneStore
from vectbin.policy.limits import Limits

METHOD = "atomic steps in place, by compare-and-swap among threads, which is far slower than a sweep of --owned bytes"
_SHIFTED, _MASK, _ELSEWHERE, SCRATCH = 16, 24, 32, 40
BYTES = SCRATCH + vectors.BYTES
"""Of memory for a sweep: the value, the qwords above, and what its vectors need."""
_UNROLLED = 4


@dataclass(frozen=True, kw_only=True)
class SharedStore:
    size: int
    step: int
    span: int | Operand
    """The highest offset: a constant, or a public general register, other than rax and rcx, that the sweep keeps."""
    operation: str = "mov"
    """Or for an update, `add`, `and`, `or` or `xor`."""
    by_page: bool = False
    """Whether nothing shows the bytes to be writable but a real store on the same page."""
    among: range | None = None
    """With `by_page`, for a decoy: the offsets within which another store is sure to be real."""
    falls_back: bool = False
    """Whether the offset may be past the span, or no multiple of the step, a power of two. The original then runs."""
    is_private: bool = False
    """Whether the bytes are known not to be shared with another process."""
    vector_bits: int = 128
    """With 256 the sweep may change ymm8-15, and with 512 it has AVX-512."""
    is_owned: bool = False
    """Whether nobody else uses them after all, so that they need no lock, and their vectors no atomic steps."""

    @property
    def is_dense(self) -> bool:
        return self.step == self.size

    @property
    def has_vectors(self) -> bool:
        """Whether steps of a whole vector may be possible."""
        is_short = isinstance(self.span, int) and self.span + self.size < self.vector_bits // 8
        return self.is_dense and self.vector_bits > 128 and not is_short

    @property
    def needs_only_vectors(self) -> bool:
        return self.is_owned and self.has_vectors and isinstance(self.span, int)

    @property
    def alone(self) -> str:
        """The flag for `unless_alone`."""
        return "single_threaded" if self.is_private else "unshared"

    def steps(self, span: int) -> int:
        """About how many atomic steps it takes."""
        return span // (8 if self.is_dense else self.step) + 1


def against_sharing(options: Options, limits: Limits, steps: int) -> Reason | None:
    """Why bytes that others may be using cannot be rewritten by this many compare-and-swaps, if they cannot."""
    if options.channels:
        return Reason.SHARED_WITH_CHANNELS
    return Reason.SHARED_AND_LARGE if steps > limits.atomic_steps else None


def sweep(code: Builder, store: SharedStore, value: Operand) -> None:
    """`value` is the address of `BYTES`, which start with the operand.

    The roles `table` and `offset` must be set. It changes the second, rax, rcx and the flags.
    """
    done, offset = code.label(), code.general("offset")
    if store.falls_back:
        guard_range(code, store, value, done)
    if isinstance(store.span, Operand):  # only a decoy gets this far with a null table
        code.put("test", code.general("table"), code.general("table"))
        code.put("jz", done)
    with code.when(predicated=True):
        code.put("mov", code.general("index").at(32), NOWHERE)
        code.put("cmp", PREDICATE.at(64), 0)
        code.put("cmove", offset, code.general("index"))
    code.put("mov", code.general("index").at(32), 0)
    resume(code, store, value, done)
    code.place(done)


def resume(code: Builder, store: SharedStore, value: Operand, done: Operand) -> None:
    """The same without a guard, from the role `index` on. It goes to `done` or falls through."""
    if not store.needs_only_vectors:
        _prepare_swaps(code)
    steps = _Sweep(code, store, value)
    if store.by_page:
        steps.by_page()
    else:
        steps.elements(done)


def guard_range(code: Builder, store: SharedStore, value: Operand, done: Operand) -> None:
    """Unless the role `offset` is that of an element, make the original store and go to `done`."""
    offset, span, inside = code.general("offset"), store.span, code.label()
    _prepare_swaps(code)
    code.tags.add("store guard")
    with code.when(predicated=True):
        code.put("and", offset, PREDICATE)
    if store.step > 1:  # nothing need have shown the offset to be that of an element
        code.put("mov", span := code.general("limit"), store.span)
        code.put("mov", RCX.at(32), 0)
        code.put("test", offset, store.step - 1)
        code.put("cmovnz", span, RCX)
    code.put("cmp", offset, span)
    code.put("jbe", inside)
    code.put("mov", RCX, value)
    code.put(store.operation, (code.general("table") + offset).at(8 * store.size), RCX.at(8 * store.size))
    code.put("jmp", done)
    code.place(inside)


def unless_on_one_page(code: Builder, store: SharedStore, otherwise: Operand) -> None:
    """For a fixed span. It changes the role `limit`."""
    assert isinstance(store.span, int)
    start = code.general("limit").at(32)
    code.put("mov", start, code.general("table").at(32))
    code.put("and", start, PAGE - 1)
    code.put("cmp", start, PAGE - store.span - store.size)
    code.put("ja", otherwise)


def in_vectors(store: SharedStore, sweep: vectors.VectorSweep) -> None:
    if store.is_owned:
        sweep.owned()
    else:
        _prepare_swaps(sweep.code)
        sweep.restartable(store.alone)


@contextmanager
def swapping(code: Builder, live: int) -> Iterator[None]:
    """Around uses of `store_shared_if`, which changes rax, rcx and the flags."""
    _prepare_swaps(code)
    with keeping_flags(code, live):
        yield


def _prepare_swaps(code: Builder) -> None:
    code.claim(RAX)
    code.claim(RCX)
    code.tags.add("retry")


class _Sweep:
    """The role `index` goes from element to element, up to `last`."""

    def __init__(self, code: Builder, store: SharedStore, value: Operand) -> None:
        self.code, self.store, self.value = code, store, value
        self.table, self.offset, self.index, self.limit = map(code.general, ("table", "offset", "index", "limit"))
        self.last = code.general("last") if store.by_page else store.span
        self.target = code.general("target") if store.is_dense and store.size < 8 else self.offset

    def _place_in_qword(self) -> None:
        code = self.code
        code.put("lea", RCX, self.table + self.offset)
        code.put("and", RCX.at(32), 7)
        code.put("mov", self.target, self.offset)
        code.put("sub", self.target, RCX)
        code.put("shl", RCX.at(32), 3)
        for slot, source in ((_SHIFTED, self.value), (_MASK, (1 << 8 * self.store.size) - 1)):
            code.put("mov", RAX, source)
            code.put("shl", RAX, RCX.at(8))
            code.put("mov", self.value + slot, RAX)

    def by_page(self) -> None:
        """An element that lies across two pages is a piece by itself."""
        code, store, last, skipped = self.code, self.store, self.code.general("last"), self.code.label()
        code.tags.add("store guard")
        piece = code.place()
        self._end_piece(last)
        if store.among is not None:
            with code.when(predicated=True):
                self._note_elsewhere(store.among)
        self._compare_pages(self.table + self.offset, self.table + self.index, RCX)
        if store.size > 1:
            code.put("mov", self.limit, RCX)
            ends = (self.table + start + (store.size - 1) for start in (self.offset, self.index))
            self._compare_pages(next(ends), next(ends), RCX)
            code.put("mov", RAX, self.limit)
            code.put("or", RCX, RAX)
        if store.among is not None:
            with code.when(predicated=True):
                code.put("and", RCX, self.value + _ELSEWHERE)
        code.put("shr", RCX, PAGE.bit_length() - 1)
        code.put("jnz", skipped)
        self.elements(skipped)
        code.place(skipped)
        code.put("lea", self.index, last + store.step)
        code.put("cmp", self.index, store.span)
        code.put("jbe", piece)

    def _note_elsewhere(self, among: range) -> None:
        """Zero if the piece is on the page of that other store, and else all ones."""
        code, first = self.code, self.table + self.index
        code.put("mov", self.limit.at(32), 0)
        for other in (self.table + among[-1], first, first + (self.store.size - 1)):
            self._compare_pages(self.table + among[0], other, RCX)
            code.put("or", self.limit, RCX)
        code.put("cmp", self.limit, PAGE)
        code.put("sbb", RCX, RCX)
        code.put("not", RCX)
        code.put("mov", self.value + _ELSEWHERE, RCX)

    def _compare_pages(self, first: Operand, second: Operand, difference: Operand) -> None:
        self.code.put("lea", difference, first)
        self.code.put("lea", RAX, second)
        self.code.put("xor", difference, RAX)

    def _end_piece(self, last: Operand) -> None:
        """At the last element that lies wholly on the page of that at `index`, or else at that one."""
        code, store, ended = self.code, self.store, self.code.label()
        code.put("lea", RCX, self.table + self.index)
        code.put("or", RCX, PAGE - 1)
        code.put("sub", RCX, self.table)
        code.put("sub", RCX, store.size - 1)
        if store.step & store.step - 1:
            code.put("mov", last, self.index)
            more = code.place()
            code.put("lea", RAX, last + store.step)
            code.put("cmp", RAX, RCX)
            code.put("cmovle", last, RAX)
            code.put("jg", passed := code.label())
            code.put("cmp", last, store.span)
            code.put("jb", more)
            code.place(passed)
        else:
            code.put("and", RCX, -store.step)
            code.put("mov", last, self.index)
            code.put("cmp", RCX, last)
            code.put("cmovg", last, RCX)
        code.put("cmp", last, store.span)
        code.put("jbe", ended)
        code.put("mov", last, store.span)
        code.place(ended)

    def elements(self, done: Operand) -> None:
        code, store, real = self.code, self.store, self.limit
        if store.has_vectors:
            change = OneStore(code, store.vector_bits, store.size, store.operation, self.value)
            in_vectors(store, vectors.VectorSweep(change, self.last, self.value + SCRATCH, done))
        if store.needs_only_vectors:
            return
        if self.target != self.offset:
            self._place_in_qword()
        top, singly = code.place(), code.label()
        code.put("cmp", self.index, self.last)
        code.put("ja", done)
        if store.operation != "mov" and store.size >= 4:
            self._updates(top)
        if store.is_dense:
            self._qwords(top, singly)
        code.place(singly)
        code.put("mov", real.at(32), 0)
        code.put("cmp", self.index, self.offset)
        code.put("sete", real.at(8))
        code.macro("store_shared_if", self.table + self.index, store.size, self.value, real, store.operation)
        code.put("add", self.index, store.step)
        code.put("jmp", top)

    def _unless_alone(self, otherwise: Operand) -> None:
        if not self.store.is_owned:
            self.code.macro("unless_alone", otherwise, self.store.alone)

    def _leave_room(self, after: int, otherwise: Operand) -> None:
        """Set `limit` so many bytes short of the last element."""
        self.code.put("mov", self.limit, self.last)
        self.code.put("sub", self.limit, after)
        self.code.put("cmp", self.index, self.limit)
        self.code.put("jg", otherwise)

    def _updates(self, top: Operand) -> None:
        code, store, otherwise = self.code, self.store, self.code.label()
        width = 8 * store.size
        self._leave_room((_UNROLLED - 1) * store.step, otherwise)
        self._unless_alone(otherwise)
        code.put("mov", RAX, self.value)
        more = code.place()
        for _ in range(_UNROLLED):
            code.put("mov", RCX.at(width), vectors.neutral(store.operation))
            code.put("cmp", self.index, self.offset)
            code.put("cmove", RCX, RAX)
            code.put(store.operation, (self.table + self.index).at(width), RCX.at(width))
            code.put("add", self.index, store.step)
        code.put("cmp", self.index, self.limit)
        code.put("jle", more)
        code.put("jmp", top)
        code.place(otherwise)

    def _qwords(self, top: Operand, singly: Operand) -> None:
        code, store, locked = self.code, self.store, self.code.label()
        code.put("lea", RCX, self.table + self.index)
        code.put("test", RCX.at(8), 7)
        code.put("jnz", singly)
        self._leave_room(8 - store.size, singly)
        new = self.value + _SHIFTED * (store.size < 8)
        mask: Operand | str = self.value + _MASK if store.size < 8 else ""
        arguments = (self.table, self.index, self.limit, self.target, singly, store.operation, new, mask)
        self._unless_alone(locked)
        code.macro("swap_qwords", *arguments)
        code.put("jmp", top)
        code.place(locked)
        code.macro("swap_qwords", *arguments, "lock")
        code.put("jmp", top)
