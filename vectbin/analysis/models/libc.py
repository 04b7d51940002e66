"""The kinds of model for the common functions of the C library.

Unknown code is taken to use every argument register and all that it leads to, which soon makes a whole program secret.
These still show an observer all that they read.
"""

from dataclasses import dataclass
from typing import Literal

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.labels import union
from vectbin.analysis.interp import block_moves
from vectbin.analysis.models import streams
from vectbin.analysis.models.external import ANY_LENGTH, ExternalCall, ImportModel
from vectbin.ir.registers import ARGUMENTS, FP_STATUS, RAX, RDX

_NOTHING = values.number(0, 64, roots.ZERO)


@dataclass(frozen=True)
class Signature(ImportModel):
    """All that it writes and returns depends on all that it reads."""

    letters: str
    """One for each argument: a `v`alue, a `s`tring or structure that is read, `b`ytes that are read up to the `n`umber,
    a buffer that is `w`ritten up to the number if there is one, one that is `u`pdated, an `i`nt that is written, or a
    word that gets a pointer to the `e`nd of the first argument."""
    result: Literal["number", "first", "library"] = "number"
    """Unless it is a number, it points to the first argument or into it, or to the library's memory."""
    exceptions: Literal["read", "set"] | None = None
    """What it does with the floating-point exception flags. To read them only moves them."""
    opens: bool = False
    """Whether it returns a file. The call shows the name anyway, and the system chooses the descriptor."""
    only_rax: bool = False
    """Whether the other result registers are known to say nothing."""

    def apply(self, call: ExternalCall) -> int:
        args, first = list(zip(self.letters, call.args, strict=False)), call.args[:1]
        length = next((arg for letter, arg in args if letter == "n"), None)
        shown = values.labels_of(arg for _, arg in args)
        args = [(letter, arg) for letter, arg in args if not arg.is_null]
        shown |= union(call.read(arg, length if letter == "b" else None) for letter, arg in args if letter in "sbu")
        if self.exceptions == "set":
            call.executor.raise_flags(call.state, call.at, shown)
        made = 0 if self.opens else shown | (call.get(FP_STATUS).labels if self.exceptions == "read" else 0)
        for letter, arg in args:
            if letter in "wu":
                call.fill(arg, made, values.join(length, _NOTHING) if length and letter == "w" else ANY_LENGTH)
            elif letter in "ie":
                call.store(arg, values.unknown(shown, 32) if letter == "i" else values.shuffle(shown, first))
        result = values.shuffle(shown, first) if self.result == "first" else values.unknown(made, 64)
        if self.result == "library":
            call.hand_out(result := values.pointer(0 if self.opens else shown, call.heap))
        call.returns(streams.opened(call, result) if self.opens else result, others=0 if self.only_rax else shown)
        return shown


@dataclass(frozen=True)
class BlockFunction(ImportModel):
    """It moves, fills or compares bytes at its first argument, and the second if need be. It can be put in line."""

    action: Literal["move", "fill", "compare"]
    count: int = RDX
    """The register with the number of bytes."""
    value: int | None = None
    """For a fill, the register with the byte, or None for zero."""
    limit: int | None = None
    """A register with the most bytes that are allowed. With more, it aborts."""

    def apply(self, call: ExternalCall) -> int | None:
        if self.action == "compare":
            return Signature("bbn", only_rax=True).apply(call)
        target, source, count = *call.args[:2], call.get(self.count)
        shown = target.labels | count.labels
        if self.action == "move":
            carried = block_moves.copy(call.executor, call.state, call.at, target, source, count)
            shown |= source.labels
        else:
            carried = 0 if self.value is None else values.truncate(call.get(self.value), 8).labels
            call.fill(target, carried, count)
        call.memory.uses.control |= shown
        call.returns(target, carried)
        return shown


@dataclass(frozen=True, kw_only=True)
class StringFunction(Signature):
    """It goes through the string at its first argument, or for a copy, its second. It can be put in line."""

    action: Literal["measure", "find", "compare", "copy"]
    only_rax: bool = True
    is_text: bool = True
    """Whether it stops at a terminator."""
    limit: int | None = None
    """As for a `BlockFunction`."""
    returns_end: bool = False

    @property
    def count(self) -> int | None:
        """The register with the most bytes that it looks at. Without one, its strings must have a terminator."""
        return ARGUMENTS[self.letters.index("n")] if "n" in self.letters else None

    @property
    def returns_target(self) -> bool:
        return self.action == "copy" and not self.returns_end

    def apply(self, call: ExternalCall) -> int:
        target, shown = call.args[0], super().apply(call)
        if self.returns_target:
            call.returns(target, shown)
        return shown


class CopyToEnd(ImportModel):
    """It returns the end of what it wrote. It is not put in line, so a call that copies a secret remains."""

    def apply(self, call: ExternalCall) -> int:
        target, _, count = args = call.args[:3]
        carried = block_moves.copy(call.executor, call.state, call.at, *args)
        call.returns(values.apply("add", target, count), carried)
        return values.labels_of(args) | carried


@dataclass(frozen=True)
class Allocate(ImportModel):
    arity: int
    size: tuple[int, ...] = ()
    """The registers whose product is the size, if a rewrite may rely on getting that many fresh bytes."""
    resizes: bool = False
    """Whether it may return its first argument instead."""

    def apply(self, call: ExternalCall) -> int:
        args, result = call.args[: self.arity], values.pointer(0, call.heap)
        if self.resizes:
            call.memory.note_use(args[0]._replace(labels=0))
        for size in args[self.resizes :]:
            call.memory.uses.measure(size.labels, size.number.span)
        call.memory.uses.control |= values.labels_of(args)
        call.returns(values.join(result, args[0]) if self.resizes else result)
        return values.labels_of(args)


class AllocateInto(ImportModel):
    def apply(self, call: ExternalCall) -> int:
        variable = call.args[0]
        call.memory.store(call.state.objects, variable, 8, values.pointer(0, call.heap), None if variable.place else 0)
        call.returns()
        return values.labels_of(call.args[:3])


@dataclass(frozen=True)
class ByValue(ImportModel):
    """It looks at nothing that its arguments point to, or at nothing but a lock or a stream's state."""

    arity: int

    def apply(self, call: ExternalCall) -> int:
        shown = values.labels_of(call.args[: self.arity])
        call.memory.uses.control |= shown
        call.returns()
        return shown


class ErrnoLocation(ImportModel):
    def apply(self, call: ExternalCall) -> int:
        call.returns(values.pointer(0, roots.THREAD))
        return 0


class ThreadAddress(ImportModel):
    """It returns the address of the variable that its argument describes."""

    def apply(self, call: ExternalCall) -> int:
        found = call.memory.constants.thread_data.address(call.args[0].file_address)
        call.returns(values.pointer(0, *(found or (roots.THREAD, roots.EVERYWHERE))))
        return 0


@dataclass(frozen=True)
class Send(ImportModel):
    """It reads as many bytes at its second argument as its third says."""

    arity: int

    def apply(self, call: ExternalCall) -> int:
        shown = call.read(*call.args[1:3]) | values.labels_of(call.args[: self.arity])
        call.returns()
        return shown


@dataclass(frozen=True)
class Translate(ImportModel):
    arity: int
    """A domain comes before the text, and a category after it."""

    def apply(self, call: ExternalCall) -> int:
        *_, text = strings = call.args[: min(self.arity, 2)]
        shown = union(call.read(string) for string in strings if not string.is_null)
        shown |= values.labels_of(call.args[: self.arity])
        call.returns(values.join(text, values.pointer(shown, roots.TRANSLATED))._replace(vn=None))
        return shown


@dataclass(frozen=True)
class ParseOptions(ImportModel):
    """It only reorders what it is handed, and sets flags."""

    is_long: bool = False

    def apply(self, call: ExternalCall) -> int:
        shown = call.reached(ARGUMENTS[: 4 if self.is_long else 3], only=True)[0]
        if self.is_long and (index := call.args[4]).pointers:
            call.store(index, values.unknown(shown, 32))
        call.returns(values.unknown(shown, 64))
        return shown


@dataclass(frozen=True)
class KnownArity(ImportModel):
    """Unknown code, but it has only so many arguments."""

    arity: int
    shares: bool = False
    """Whether a later call may give its pointers back."""
    finds: bool = False
    """Whether its result points into one of its first two arguments."""
    lends_buffer: bool = False
    """Whether it hands a stream the bytes at its second argument, which later reads will fill with input."""
    makes_data: bool = False

    def apply(self, call: ExternalCall) -> int:
        args, made = call.args[:2], streams.made(call.executor) if self.makes_data else 0
        reads = self.lends_buffer and not args[1].is_null
        shown = call.run_unknown_code(ARGUMENTS[: self.arity], reads=reads, only=True, shares=self.shares, made=made)
        if self.finds:
            call.state.registers[RAX] = values.shuffle(shown, [call.get(RAX), *args]).numbered((call.at, RAX))
        return shown
