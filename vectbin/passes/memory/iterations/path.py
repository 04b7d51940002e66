"""The machine's state on one path round a loop, as terms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from iced_x86 import Mnemonic, OpKind

from vectbin.elf.bindings import Binding
from vectbin.ir import registers, semantics
from vectbin.ir.function import Function
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RED_ZONE, RSP
from vectbin.ir.semantics import Expr, Semantics, Write
from vectbin.passes.memory.iterations.terms import Address, Term, Terms, Unsuitable, mask, words_of

EQUAL = 4
"""The x86 condition code."""
_CANARY = 0x28
_ENTRIES = range(16, 257, 16)
_LOCATIONS = {*registers.GENERAL, *(part for number in range(8) for part in registers.vector_parts(number)[:2])}
_IDLE = (Mnemonic.NOP, Mnemonic.ENDBR64)
_XORS = (Mnemonic.PXOR, Mnemonic.XORPS, Mnemonic.XORPD)


class Condition(NamedTuple):
    """An x86 condition that holds after `cmp left, right`."""

    left: Term
    right: Term
    code: int


class Access(NamedTuple):
    address: Address
    size: int
    kind: Literal["load", "store", "lookup"]
    """A lookup stands for its whole table."""
    data: Term | None = None
    """What a store writes."""

    @property
    def places(self) -> Iterator[Address]:
        return map(self.address.moved, range(self.size))


@dataclass
class Path:
    """Bytes with different bases are taken to be different bytes."""

    terms: Terms
    guess: Callable[[Term], Term]
    """What a register or a load probably equals at the head, or else the term itself."""
    registers: dict[int, Term] = field(default_factory=dict)
    memory: dict[Address, tuple[Term, int]] = field(default_factory=dict)
    """For each byte that was written, which byte of what it holds."""
    accesses: list[Access] = field(default_factory=list)
    conditions: dict[Condition, int] = field(default_factory=dict)
    """In the order in which the program tests them, each with the number of accesses before it."""
    compared: tuple[Term, Term, bool] | None = None
    """What the flags are from, and whether only the zero and sign flags are."""
    branches: frozenset[int] = frozenset()
    """Those that could have gone the other way."""
    returns: tuple[tuple[Function, int, Term], ...] = ()
    """For each call that is under way: where it goes on, and its return address."""
    lowest: int = -RED_ZONE
    """The offset from the stack pointer below which nothing outlives the iteration."""
    bindings: dict[Binding, int] = field(default_factory=dict)
    """The function that each slot must be bound to."""

    def fork(self) -> "Path":
        changing = ("registers", "memory", "accesses", "conditions", "bindings")
        return replace(self, **{name: getattr(self, name).copy() for name in changing})

    @property
    def lookups(self) -> list[Access]:
        return [access for access in self.accesses if access.kind == "lookup"]

    def get(self, location: int) -> Term:
        return self.registers.get(location) or self._guessed(self.terms.register(location))

    def execute(self, operation: Operation, is_lookup: bool) -> None:
        """Anything but a jump, a call or a return. Raises Unsuitable."""
        meaning, terms = _meaning(operation), self.terms
        if not (meaning.writes or meaning.stores or meaning.comparison or operation.instruction.mnemonic in _IDLE):
            raise Unsuitable
        if meaning.divides or meaning.raises or meaning.mask or operation.instruction.has_lock_prefix:
            raise Unsuitable
        loaded = [
            (self._look_up if is_lookup else self.load)(self._value(x.address, []), x.size) for x in meaning.loads
        ]
        stores = [(self._value(x.address, loaded), self._value(x.data, loaded)) for x in meaning.stores]
        writes = [(x.field, self._value(x.data, loaded)) for x in meaning.writes]
        if meaning.flags:
            self.compared = None
        if meaning.comparison and not meaning.comparison.afterwards:
            self._compare(meaning.comparison, loaded)
        for address, data in stores:
            self.store(address, data)
        for (location, offset, width), data in writes:
            if location not in _LOCATIONS:
                raise Unsuitable
            kept = terms.apply("and", self.get(location), ~(mask(width) << offset)) if width < 64 else terms.constant(0)
            self.registers[location] = terms.apply("or", kept, terms.apply("shl", terms.resize(data, 64), offset))
        if meaning.comparison and meaning.comparison.afterwards:
            self._compare(meaning.comparison, loaded)

    def expect(self, term: Term, value: Term) -> None:
        if term is not value:
            self.conditions.setdefault(Condition(term, value, EQUAL), len(self.accesses))

    def target(self, operation: Operation) -> Term:
        """Of a call through a pointer. Raises Unsuitable."""
        meaning = operation.semantics
        if meaning.control is None:
            raise Unsuitable
        return self._value(meaning.control, [self.load(self._value(x.address, []), x.size) for x in meaning.loads])

    def load(self, pointer: Term, size: int) -> Term:
        address = self.terms.address(self.terms.summands(pointer))
        if address.base.kind == "thread" and address.offset == _CANARY:
            return self.terms.load(address, size)
        self.accesses.append(Access(address, size, "load"))
        return self.read(address, size) if address in self.memory else self._guessed(self.read(address, size))

    def store(self, pointer: Term, data: Term) -> None:
        address = self.terms.address(self.terms.summands(pointer))
        self.accesses.append(Access(address, data.width // 8, "store", data))
        self.memory.update((address.moved(byte), (data, byte)) for byte in range(data.width // 8))

    def read(self, address: Address, size: int) -> Term:
        """What the bytes hold by now."""
        terms, whole = self.terms, self.terms.constant(0, 8 * size)
        for at, length in self._runs(address.base, range(address.offset, address.offset + size)):
            data, byte = self.memory.get(at) or (terms.load(at, length), 0)
            piece = terms.resize(terms.bits(data, 8 * byte, 8 * length), 8 * size)
            whole = terms.apply("or", whole, terms.apply("shl", piece, 8 * (at.offset - address.offset)))
        return whole

    def frame(self) -> list[tuple[Address, Term]]:
        """What has been stored to the stack and outlives the iteration, in words."""
        top = self.terms.register(RSP)
        offsets = sorted(offset for base, offset in self.memory if base is top and offset >= self.lowest)
        return [(at, self.read(at, length)) for at, length in self._runs(top, offsets)]

    def _runs(self, base: Term, offsets: range | list[int]) -> Iterator[tuple[Address, int]]:
        """Words of 1, 2, 4 or 8 bytes, each from one store or from none."""

        def source(offset: int) -> tuple[Term | None, int]:
            data, byte = self.memory.get(Address(base, offset)) or (None, offset)
            return data, offset - byte

        return ((Address(base, at), length) for _, run in groupby(offsets, source) for at, length in words_of(run))

    def _guessed(self, term: Term) -> Term:
        self.expect(term, guess := self.guess(term))
        return guess

    def _look_up(self, pointer: Term, size: int) -> Term:
        """A dword in a table of up to 256."""
        terms, summands = self.terms, self.terms.summands(pointer)
        indices = [x for x in summands if x.kind != "constant" and x.ones < 4 * _ENTRIES[-1]]
        if size != 4 or len(indices) != 1 or (factor := summands.pop(indices[0])) not in (1, 2, 4):
            raise Unsuitable
        entries, misaligned = divmod(indices[0].ones * factor + 4, 4)
        if misaligned or entries not in _ENTRIES:
            raise Unsuitable
        table, index = terms.address(summands), terms.bits(indices[0], 3 - factor.bit_length(), 32)
        self.accesses.append(Access(table, 4 * entries, "lookup"))
        return terms.make("lookup", 32, (index, terms.at(table)), entries)

    def _compare(self, comparison: semantics.Comparison, loaded: list[Term]) -> None:
        left, right = (self._value(side, loaded) for side in comparison[:2])
        self.compared = left, right, comparison.result_only

    def _value(self, expr: Expr, loaded: list[Term]) -> Term:
        terms = self.terms
        match expr.op:
            case "constant":
                return terms.constant(expr.value, expr.width)
            case "address":
                return terms.at(Address(terms.file, expr.value))
            case "thread":
                return terms.make("thread", 64)
            case "register":
                return terms.resize(self.get(expr.value), expr.width)
            case "load":
                return terms.resize(loaded[expr.value], expr.width)
            case "truncate" | "zero_extend" if expr.width >= 8:
                return terms.resize(self._value(expr.args[0], loaded), expr.width)
            case "sign_extend":
                return terms.sign_extend(self._value(expr.args[0], loaded), expr.width)
        if expr.op not in semantics.BINARY:
            raise Unsuitable
        return terms.apply(expr.op, *(self._value(arg, loaded) for arg in expr.args))


def _meaning(operation: Operation) -> Semantics:
    """Exact for two more instructions of SSE2, with which compilers put a block together."""
    instruction, plain = operation.instruction, operation.semantics
    if instruction.mnemonic not in (*_XORS, Mnemonic.PUNPCKLDQ) or instruction.op1_kind != OpKind.REGISTER:
        return plain
    target = registers.fields(instruction.op0_register)
    left, right = ([*map(semantics.register, x)] for x in (target, registers.fields(instruction.op1_register)))
    if instruction.mnemonic in _XORS:
        words = [semantics.binary("xor", *pair) for pair in zip(left, right, strict=True)]
    else:
        half = semantics.constant(32, 8)
        lows = left[0], semantics.binary("shr", left[0], half)
        highs = right[0], semantics.binary("shr", right[0], half)
        words = [
            semantics.binary("or", semantics.resize(semantics.resize(low, 32), 64), semantics.binary("shl", high, half))
            for low, high in zip(lows, highs, strict=True)
        ]
    return Semantics(writes=tuple(map(Write, target, words)))
