"""Compute the public part of a table's address."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from iced_x86 import Register

from vectbin.analysis.bounds.address_split import Splitter
from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.terms import BlockTerms, Term
from vectbin.analysis.domain.roots import THREAD
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import RSP, Operand, general, in_file, virtual
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import signed

_MAX_DISPLACEMENT = 1 << 30
_THREAD_POINTER = Operand("memory", 64, segment="fs:")


class _Addend(NamedTuple):
    source: Operand
    """A general or vector register, or an address."""
    width: int = 64
    signed: bool = False
    factor: int = 1


@dataclass
class TableBase:
    constant: int
    in_file: bool
    addends: list[_Addend] = field(default_factory=list)
    anchor: Operand | None = None
    """A register to add as it is."""
    captures: dict[int, list[Stub]] = field(default_factory=dict)
    """Stubs that save a public term before the program folds a secret into it, by position."""

    @property
    def is_direct(self) -> bool:
        """Whether it has an `address`."""
        return not self.addends and (self.anchor is None) == self.in_file and abs(self.constant) < _MAX_DISPLACEMENT

    @property
    def address(self) -> Operand:
        return self.anchor + self.constant if self.anchor else in_file(self.constant)

    def compute(self, code: Builder, total: Operand, part: Operand) -> None:
        """Into `total`, with `part` as scratch. Only `lea` and moves, so that the flags survive."""
        if self.is_direct:
            code.put("lea", total, self.address)
            return
        code.put("movabs", total, self.constant)
        for address in (*[in_file(0)] * self.in_file, *([self.anchor + 0] if self.anchor else ())):
            code.put("lea", part, address)
            code.put("lea", total, total + part)
        for source, width, is_signed, factor in self.addends:
            if source.kind == "vector":
                code.put("vmovq", part, source.xmm)
            if source.kind != "vector" or width < 64:
                code.fetch(part, (part if source.kind == "vector" else source).at(width), is_signed)
            for bit in range(factor.bit_length()):
                if bit:
                    code.put("lea", part, part + part)
                if factor >> bit & 1:
                    code.put("lea", total, total + part)

    def locate(self, code: Builder, operation: Operation) -> None:
        """Set the role `table` to it, and `offset` to an instruction's address from there."""
        table, offset = code.general("table"), code.general("offset")
        self.compute(code, table, offset)
        offset_from(code, operation, table, offset)


def offset_from(code: Builder, operation: Operation, start: Operand, into: Operand) -> None:
    """Subtract the register `start` from an instruction's address, without changing a flag."""
    code.put("lea", into, address_of(operation.instruction))
    if operation.instruction.memory_segment == Register.FS:
        code.put("mov", code.general("thread"), _THREAD_POINTER)
        code.put("lea", into, into + code.general("thread"))
    code.put("not", into)
    code.put("lea", into, into + start)
    code.put("not", into)


TermKeeper = Callable[[Operand, int, int], tuple[Stub, Operand]]
"""Given a word and the positions from and until which it must wait: the stub that saves it, and where."""


def in_vector(word: Operand, *_: int) -> tuple[Stub, Operand]:
    code, saved = Builder(), virtual("vector")
    code.macro("enter_word", saved, 0, word.width // 8, word)
    return code.stub(registers.EVERYTHING), saved


def locate(
    terms: BlockTerms, splitter: Splitter, reach: Reach, position: int, live: list[int], fixed: bool, keep: TermKeeper
) -> TableBase:
    """How a stub at `position` gets a table's start. `fixed` says that the file's addresses are plain numbers."""
    start = reach.start
    constant = signed(start.constant % (1 << 64), 64)
    is_in_file = bool(start.in_file) or (fixed and not start.terms and reach.near is None and constant >= 0)
    base = TableBase(constant, is_in_file)
    if reach.near is not None:
        near = terms.register_near(reach.near, position, live[position])
        if near is not None:
            base.anchor, base.constant = general(near[0]), constant - near[1]
        elif reach.near == THREAD:
            base.addends.append(_Addend(_THREAD_POINTER))
        elif reach.kept is not None:
            base.addends.append(_Addend(RSP + reach.kept[0]))
            base.constant = constant - reach.kept[1]
        else:
            raise Refusal(Reason.BASE_LOST)
    for term, factor in start.terms.items():
        place = term.value.place
        found = locations.find(terms, term, position, live[position])
        near = terms.register_near(place[0], position, live[position]) if place and term.width == 64 else None
        if factor == 1 and base.anchor is None and place and near:
            base.anchor, base.constant = general(near[0]), base.constant + place[1] - near[1]
        elif factor == 1 and base.anchor is None and term.width == 64 and found and found.is_register:
            base.anchor = found
        elif place and place[0] == THREAD:
            base.addends.append(_Addend(_THREAD_POINTER, factor=factor))
            base.constant += factor * place[1]
        elif term.width not in (8, 16, 32, 64):
            raise Refusal(Reason.BASE_UNKNOWN)
        else:
            if found is None:
                earlier, word = _last_seen(terms, term, position, live)
                capture, found = keep(word, earlier, position)
                base.captures.setdefault(earlier, []).append(capture)
            base.addends.append(_Addend(found, term.width, splitter.range_of(term).low < 0, factor))
    return base


def _last_seen(terms: BlockTerms, term: Term, position: int, live: list[int]) -> tuple[int, Operand]:
    """The last position before this one at which the program has a term or loads it, and the word that it is in."""
    for earlier in reversed(range(position)):
        if found := locations.find(terms, term, earlier, live[earlier]):
            return earlier, found if found.is_register else found.at(term.width)
        if term.loaded_by == earlier and not terms.addresses[earlier].secret:
            operands.check_plain_address(terms.block.operations[earlier])
            return earlier, address_of(terms.block.operations[earlier].instruction).at(term.width)
    raise Refusal(Reason.BASE_UNKNOWN)
