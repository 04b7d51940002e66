"""The values of one block as a graph of terms, with where each can be found at each instruction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.set_up import SetUp
from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root, is_slot
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import is_exposed, is_off_stack
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import Expr, register

_OPAQUE = ("mix", "shuffle", "remainder")
_KEEPS_LOW_BITS = ("zero_extend", "sign_extend", "insert")


class Home(NamedTuple):
    """Memory that held a term just before the instruction at `position`."""

    position: int
    root: Root
    offset: int
    since: bool
    """It was put there by the instruction before, so it says nothing about earlier ones."""


class Table(NamedTuple):
    """Where a load at a variable offset from one root comes from."""

    address: "Term"
    read: Callable[[int], int | None]
    """The number at an offset from that root, if it is certain."""


class Division(NamedTuple):
    """Where a remainder comes from. That of a byte lies above its quotient, as in `ax`."""

    high: "Term"
    low: "Term"
    divisor: "Term"
    is_signed: bool


@dataclass(eq=False)
class Term:
    op: str
    """An expression's operator, `input`, or `insert`: a register whose low bits are `args[0]`."""
    width: int
    args: tuple["Term", ...]
    constant: int
    value: Value
    """What is certain about it."""
    likely: Value
    """What the analysed calls suggest."""
    secret: bool
    homes: list[Home] = field(default_factory=list)
    loaded_by: int | None = None
    table: Table | None = None
    division: Division | None = None
    transient: bool = False
    """It exists only inside an instruction, like the scaled index of an address, so no stub can read it."""

    def cores(self) -> Iterator["Term"]:
        """This term, and those that are its low bits."""
        yield self
        if self.op in _KEEPS_LOW_BITS:
            yield from self.args[0].cores()


class AnalysisRuns(NamedTuple):
    """Settled runs of one function."""

    strict: Interpreter
    likely: Interpreter
    tainted: Sequence[tuple[Interpreter, int]]
    """One for each context, with its secret labels."""
    set_up: SetUp | None = None
    """What the rest of the file shows, if this run asks it."""


class _Store(NamedTuple):
    position: int
    address: Value | None
    """None for an instruction that may do anything."""
    size: int
    exposed: bool


class BlockTerms:
    """Positions count a block's instructions, and mean the moment just before one."""

    def __init__(self, block: Block, views: AnalysisRuns) -> None:
        self.block = block
        self.registers: list[dict[int, Term]] = []
        self.states: list[State] = []
        self.addresses: dict[int, Term] = {}
        """The address of each instruction's first load, or else of its first store."""
        self._views = views
        self.tainted_states: list[list[State]] = []
        """At each position, the state of each context."""
        self._stores: list[_Store] = []
        self._shared: dict[tuple[object, ...], Term] = {}
        self._slots: dict[tuple[Root, int, int], Term] = {}
        self._compared: tuple[Term, ...] = ()
        """The flags are those of comparing these two, if that is known."""
        runs = [views.strict, views.likely, *(run for run, _ in views.tainted)]
        current: dict[int, Term] = {}
        for steps in zip(*(run.replay(block) for run in runs), strict=True):
            operation = steps[0][0]
            self._now = [
                (run, state, run.loaded(operation, state)) for run, (_, state) in zip(runs, steps, strict=True)
            ]
            self.states.append(steps[0][1])
            self.tainted_states.append([state for _, state in steps[2:]])
            for location in registers.GENERAL:
                if location not in current:
                    current[location] = self._make("input", (), Expr("register", 64, value=location))
            self.registers.append(current)
            current = self._step(operation, current)

    def registers_with(self, term: Term, position: int, live: int) -> Iterator[int]:
        """The live registers whose low bits are `term`."""
        for location, held in self.registers[position].items():
            if live >> location & 1 and (term in held.cores() or (term.op == "truncate" and term.args[0] is held)):
                yield location

    def homes_of(self, term: Term, position: int) -> Iterator[Home]:
        for home in term.homes:
            first, last = sorted((position, home.position))
            if home.root == GLOBALS or (
                (position >= home.position or not home.since)
                and not self._may_change(first, last, home.root, home.offset, term.width // 8)
            ):
                yield home

    def register_near(self, root: Root, position: int, live: int) -> tuple[int, int] | None:
        """A live, public register that is a known offset from `root`, and that offset."""
        for location in (registers.RSP, *registers.GENERAL):
            place = self._views.strict.machine.get(self.states[position], location).place
            usable = live >> location & 1 or location == registers.RSP
            if place and place[0] == root and usable and not self.registers[position][location].secret:
                return location, place[1]
        return None

    def is_public_slot(self, root: Root, offset: int, position: int) -> bool:
        """Whether a word of the stack holds no secret."""
        return not any(
            either(run.machine.memory.read(state.objects, root, Range(offset, offset, 0), 8).labels) & labels
            for (run, labels), state in zip(self._views.tainted, self.tainted_states[position], strict=True)
        )

    def is_untouched(self, first: int, last: int, table: Value) -> bool:
        """Whether no instruction from `first` up to `last` can write to what `table` points into."""
        elsewhere = bool(table.parts) and all(is_off_stack(*part) for part in table.parts)
        return all(
            elsewhere and store.address is not None and store.address.place and store.address.place[0].is_local
            for store in self._stores
            if first <= store.position < last
        )

    def _may_change(self, first: int, last: int, root: Root, offset: int, size: int) -> bool:
        for position, address, stored, exposed in self._stores:
            if not first <= position < last:
                continue
            if address is None or not address.parts:
                return True
            for other, reach in address.parts:
                if other.is_local:
                    overlaps = other == root and reach.low < offset + size and offset < reach.high + stored
                    if overlaps or not roots.is_bounded(reach):
                        return True
                elif exposed and not is_off_stack(other, reach):
                    return True
        return False

    def _step(self, operation: Operation, before: dict[int, Term]) -> dict[int, Term]:
        position, semantics = len(self.registers) - 1, operation.semantics
        exposed = is_exposed(self.states[position].objects)
        after = {location: term for location, term in before.items() if not operation.access.writes >> location & 1}
        if operation.flow is Flow.SYSTEM_CALL or operation.instruction.is_string_instruction or operation.is_fence:
            self._stores.append(_Store(position, None, 0, exposed))
            self._compared = ()
            return {} if operation.flow is Flow.SYSTEM_CALL else after
        loads = [self._load(number, operation, position) for number in range(len(semantics.loads))]
        stored = [
            (self._term(store.address, loads), self._term(store.data, loads), store) for store in semantics.stores
        ]
        for write in semantics.writes:
            location = write.field.location
            if location in registers.GENERAL and not write.field.offset:
                data = self._term(write.data, loads)
                for core in data.cores():
                    core.transient = False
                if data.width == 64:
                    after[location] = data
                else:
                    blank = Value(0, 64, ())
                    after[location] = Term("insert", 64, (data,), 0, blank, blank, True)
        if operation.instruction.mnemonic in (Mnemonic.DIV, Mnemonic.IDIV):
            self._note_remainder(operation, loads, after)
        if semantics.flags:
            comparison = semantics.comparison
            plain = comparison and not comparison.afterwards and not comparison.result_only
            self._compared = tuple(self._term(side, loads) for side in comparison[:2]) if comparison and plain else ()
        for address, data, store in stored:
            self.addresses.setdefault(position, address)
            self._stores.append(_Store(position, address.value, store.size, exposed))
            place = address.value.place
            if place and is_slot(*place) and store.certain and store.size <= 8 and len(stored) == 1:
                data.homes.append(Home(position + 1, *place, since=True))
                self._slots[*place, store.size] = data
        return after

    def _note_remainder(self, operation: Operation, loads: Sequence[Term], after: dict[int, Term]) -> None:
        instruction = operation.instruction
        divisor = loads[0] if loads else self._term(register(registers.fields(instruction.op0_register)[0]), ())
        width = divisor.width
        high = registers.Field(registers.RAX, 8, 8) if width == 8 else registers.Field(registers.RDX, 0, width)
        dividend = [self._term(register(half), ()) for half in (high, registers.Field(registers.RAX, 0, width))]
        for core in after[high.location].cores() if high.location in after else ():
            if core.width >= max(width, 16):
                core.division = Division(dividend[0], dividend[1], divisor, instruction.mnemonic == Mnemonic.IDIV)

    def _load(self, number: int, operation: Operation, position: int) -> Term:
        load = operation.semantics.loads[number]
        address = self._term(load.address, ())
        if number == 0:
            self.addresses[position] = address
        place, width = address.value.place, 8 * min(load.size, 8)
        key = None
        if place and is_slot(*place) and load.size <= 8:
            key = (*place, load.size)
        elif place and place[0].kind in (Kind.IMAGE, Kind.FIXED) and load.size <= 8:
            start = place[0].key + place[1]
            key = (GLOBALS, start, load.size) if self._views.strict.is_read_only(start, load.size) else None
        known = self._slots.get(key) if key else None
        if known is not None and any(home[1:3] == key[:2] for home in self.homes_of(known, position) if key):
            return known
        term = self._make("load", (), Expr("load", width, value=number))
        term.loaded_by = position if len(operation.semantics.loads) == 1 else None
        if not place and len(address.value.parts) == 1 and address.value.pointers and load.size <= 8:
            term.table = Table(address, partial(self._entry, position, address.value.parts[0][0], load.size))
        if key:
            term.homes.append(Home(position, key[0], key[1], since=False))
            self._slots[key] = term
        return term

    def _entry(self, position: int, root: Root, size: int, offset: int) -> int | None:
        address = values.pointer(0, root, Range(offset, offset, 0))
        entry = self._views.strict.machine.memory.load(self.states[position].objects, address, size)
        return entry.number.ones if entry.number.exact and not entry.pointers else None

    def _term(self, expr: Expr, loads: Sequence[Term]) -> Term:
        if expr.op == "load":
            return loads[expr.value]
        if expr.op == "condition":
            return self._make("condition" if self._compared else "input", self._compared, expr)
        if expr.op in _OPAQUE or (expr.op == "register" and expr.value not in registers.GENERAL):
            return self._make("input", (), expr)
        if expr.op == "register":
            return self._low_bits(self._register(expr.value), expr)
        if expr.op == "truncate":
            return self._low_bits(self._term(expr.args[0], loads), expr)
        return self._share(expr.op, tuple(self._term(arg, loads) for arg in expr.args), expr)

    def _register(self, location: int) -> Term:
        term = self.registers[-1][location]
        if term.op == "insert" and not term.value.parts:
            # Only now, after the instruction that made it, can the whole register be evaluated.
            whole = self._make("input", (), Expr("register", 64, value=location))
            term.value, term.likely, term.secret = whole.value, whole.likely, whole.secret
        return term

    def _low_bits(self, term: Term, expr: Expr) -> Term:
        *_, narrowest = (core for core in term.cores() if core.width >= expr.width)
        return narrowest if narrowest.width == expr.width else self._share("truncate", (narrowest,), expr)

    def _share(self, op: str, args: tuple[Term, ...], expr: Expr) -> Term:
        key = (op, expr.width, args, 0 if args else expr.value)
        if key not in self._shared:
            self._shared[key] = self._make(op, args, expr)
            self._shared[key].transient = op != "truncate"
        return self._shared[key]

    def _make(self, op: str, args: tuple[Term, ...], expr: Expr) -> Term:
        strict, likely, *tainted = (run.executor.evaluate(expr, state, loaded) for run, state, loaded in self._now)
        secret = any(
            either(value.labels) & labels for value, (_, labels) in zip(tainted, self._views.tainted, strict=True)
        )
        return Term(op, expr.width, args, expr.value, strict, likely, secret)
