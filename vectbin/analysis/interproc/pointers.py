"""Which functions a pointer may lead to.

One that the function was handed, or loaded from an object that it was handed, is *open*: a call through it is one of
unknown code, until a caller that knows its value asks for a summary under that fact. For an entry point, the facts
come from what the file stores in objects of that class.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.memory import may_be_lost
from vectbin.analysis.domain.roots import GLOBALS, UNKNOWN, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summary import ArgumentFacts, NoSummary, Note, Obstacle, Summary
from vectbin.cfg.recover import Program
from vectbin.ir import registers
from vectbin.ir.function import Callee
from vectbin.policy.facts import IMPORT, Learned
from vectbin.policy.model import About
from vectbin.results.assumptions import FUNCTION_POINTERS

MOST_NESTED_POINTERS = 4
"""How often the functions that facts lead to may call through further pointers, which need more facts."""
_MOST_PASSED = 8
"""More functions than this are a library's every algorithm, each of which may dispatch to them all again."""
_MOST_BESIDE_LEARNED = 4

Target = int | str | None
"""One of the file's functions, an import, or one of the two below."""
ANY_CODE: Target = None
OTHER_CODE: Target = ""
"""A function that does the job of the other targets. The call remains for it, but only their effects are applied, since
those of unknown code would make secret all that the call can reach."""
OTHER_CALLEE = Callee(name="")
OTHER_LEARNED_TARGETS = Note("any other function that this pointer may hold", Obstacle.NOT_EXERCISED)
Targets = Mapping[Root, frozenset[Target]]
"""For some of a function's inputs."""


class Variables(Protocol):
    program: Program

    def of(self, address: int, facts: ArgumentFacts = ()) -> Summary: ...

    def stored_in(self, slot: int) -> Value: ...


def one_of(targets: Iterable[Target]) -> Value:
    """A fact about a function pointer."""
    found = {UNKNOWN if x is None else Root(Kind.IMPORT if isinstance(x, str) else Kind.IMAGE, x) for x in targets}
    return Value(0, 64, tuple((root, roots.ZERO) for root in sorted(found)))


def targets_of(fact: Value) -> list[Target]:
    return [ANY_CODE if root is UNKNOWN else root.key for root, _ in fact.parts]


def is_supplied(pointer: Value) -> bool:
    """Whether it is one of the function's inputs, or lies behind one."""
    return (
        bool(pointer.pointers) and not may_be_lost(pointer) and all(x.kind is Kind.INPUT for x, _ in pointer.pointers)
    )


def with_learned(learned: Learned[About], at: int, shown: list[Callee]) -> tuple[list[Callee], bool]:
    """The callees that a run saw, and those that the code shows if they are few. Also whether there can be no other."""
    facts = learned.about("call", at)
    seen = [Callee(x.target, x.detail.removeprefix(IMPORT) if x.detail.startswith(IMPORT) else None) for x in facts]
    if len(shown) > _MOST_BESIDE_LEARNED or {Callee(), OTHER_CALLEE}.intersection(shown):
        return seen, False
    return list(dict.fromkeys([*shown, *(callee for callee in seen if callee.address)])), True


class Pointers:
    """Those of one function."""

    def __init__(self, summaries: Variables, assume: Callable[[str, str], None]) -> None:
        self._summaries, self._program, self._assume = summaries, summaries.program, assume
        self.known: dict[Root, Value] = {}
        """The facts that the function is run under."""
        self.open: set[Root] = set()

    def callees(self, pointer: Value) -> list[Callee]:
        found = [callee for part in pointer.pointers for callee in self._callees(*part)]
        found = list(dict.fromkeys(found + [Callee()] * may_be_lost(pointer)))
        return found if set(found) - {OTHER_CALLEE} else [Callee()]

    def fact(self, way: Sequence[Value]) -> Value | None:
        """What to tell a callee of a pointer that is open in it, given each value that leads there and then itself."""
        targets = {callee.address or callee.name for callee in self.callees(way[-1])}
        # Beside a pointer that was lost, as the result of a long search is, the others are a chance few.
        is_lost = any(may_be_lost(value) or UNKNOWN in dict(value.parts) for value in way[:-1])
        return None if is_lost or targets == {ANY_CODE} or len(targets) > _MOST_PASSED else one_of(targets)

    def _callees(self, root: Root, reach: Range) -> list[Callee]:
        program = self._program
        if reach.exact and root.in_file and program.xrefs.is_code(root.key + reach.low):
            return [program.callee_at(root.key + reach.low)]
        if root.in_file and program.pointer_tables.is_function(root.key):
            return [program.callee_at(root.key), Callee()]  # from an array, whose other elements may be lost
        if root.kind is Kind.IMPORT:
            return [Callee(name=root.key)]
        if root in self.known:
            return [callee for part in self.known[root].parts for callee in self._callees(*part)]
        try:
            callees = self._in_variables(root, reach)
        except NoSummary:
            callees = [Callee()]
        if callees == [Callee()] and root.kind is Kind.INPUT:
            self.open.add(root)
        return callees

    def _in_variables(self, root: Root, reach: Range) -> list[Callee]:
        summaries, name = self._summaries, self._program.name
        if root.kind is Kind.RESOLVED:
            return self._all_callees(summaries.of(root.key).exit.registers.get(registers.RAX))
        if root.kind is not Kind.INPUT or reach != roots.ZERO or root.is_many:
            return [Callee()]
        if root.parent == GLOBALS:
            callees = self._all_callees(summaries.stored_in(root.key), root)
            return self._unless_handed_out(callees, [root.key], f"the pointer at {name(root.key)}")
        if not (table := root.parent) or table.parent != GLOBALS:
            return [Callee()]
        # A global pointer to one of the file's tables of functions, as when a library picks an implementation.
        tables = [part for part in summaries.stored_in(table.key).pointers if part[0] != table]
        if not (slots := [address + root.key for address in values.file_addresses(tables)]):
            return [Callee()]
        callees = [callee for slot in slots for callee in self._all_callees(summaries.stored_in(slot))]
        return self._unless_handed_out(
            callees, [table.key, *slots], f"the table behind the pointer at {name(table.key)}"
        )

    def _unless_handed_out(self, callees: list[Callee], slots: list[int], what: str) -> list[Callee]:
        if Callee() not in callees and any(map(self._is_handed_out, slots)):
            return [*callees, Callee()]
        if Callee() not in callees:
            self._assume(FUNCTION_POINTERS, what)
        return callees

    def _is_handed_out(self, slot: int) -> bool:
        """Whether code that does not name a global pointer may set it, or the row of such pointers that it is in."""
        image, xrefs = self._program.image, self._program.xrefs
        if image.is_read_only(slot, slot + 8):
            return False
        if any(symbol.exported and symbol.address <= slot < symbol.address + symbol.size for symbol in image.symbols):
            return True
        while slot not in xrefs.computed and slot not in xrefs.stored:
            slot -= 8
            if (earlier := image.relocations.get(slot)) is None or not xrefs.is_code(earlier.target or 0):
                return False
        return True

    def _all_callees(self, value: Value | None, itself: Root | None = None) -> list[Callee]:
        parts = [part for part in (value.pointers if value else ()) if part[0] != itself]
        if not parts or any(root.kind is Kind.INPUT for root, _ in parts):
            return [Callee()]
        return [callee for part in parts for callee in self._callees(*part)]
