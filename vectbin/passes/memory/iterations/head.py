"""What the analysis knows at the head of a loop. A batch relies on it for secrecy, but tests what it says of values."""

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import FRAME, NUMBER, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir.registers import GENERAL, RSP
from vectbin.ir.structure import Loop
from vectbin.passes.memory.iterations.terms import Address, Term, Terms, Unsuitable


class Head:
    def __init__(self, extents: Extents, loop: Loop, terms: Terms, live: int) -> None:
        """Raises Unsuitable."""
        views, block = extents.views, loop.head
        self._views, self._block, self._terms, self._ownership = views, block, terms, extents.ownership
        self._tainted = [(run, labels) for run, labels in views.tainted if block in run.entering]
        if block not in views.likely.entering or not self._tainted:
            raise Unsuitable
        top = views.strict.machine.get(views.strict.entering[block], RSP) if block in views.strict.entering else None
        frames = {FRAME, *(root for root, _ in top.parts)} if top else {}
        owners = {extents.ownership.local_owner(at, root) for at in loop.blocks for root in frames}
        self.has_private_frame = owners == {Owner.FUNCTION}
        """Whether no other thread and no signal handler has its address."""
        self.expected: dict[Term, Term] = {}
        """Guesses from elsewhere."""
        self._anchors: dict[Root, Address] = {NUMBER: Address(terms.constant(0), 0)}
        """Where each root is."""
        for location in (RSP, *(location for location in GENERAL if live >> location & 1)):
            self.guess(terms.register(location))

    def guess(self, term: Term) -> Term:
        """A constant, an address in the file, or an offset from another register or slot. Or else the term itself."""
        value = self.likely(term)
        if value is None or value.place is None or not self.is_public(term) or term in self.expected:
            return self.expected.get(term, term)
        root, offset = value.place
        if root.kind in (Kind.IMAGE, Kind.FIXED):
            return self._terms.at(Address(self._terms.file, root.key + offset))
        return self._terms.at(self._anchors.setdefault(root, Address(term, -offset)).moved(offset))

    def likely(self, term: Term) -> Value | None:
        """Of a general register or a slot of the stack, in the analysed calls."""
        return self._value(self._views.likely, term)

    def is_public(self, term: Term) -> bool:
        """Whether it is a general register or a slot of the stack that holds no secret."""
        found = ((self._value(run, term), labels) for run, labels in self._tainted)
        is_top = term is self._terms.register(RSP)
        return is_top or all(value is not None and not either(value.labels) & labels for value, labels in found)

    def is_owned(self, start: Address, size: int) -> bool:
        """Whether no other thread and no signal handler uses some bytes, in any call."""
        run = self._views.strict
        value = self._value(run, start.base) if self._block in run.entering else None
        if value is None or value.place is None:
            return False
        root, low = value.place[0], value.place[1] + start.offset
        owner = self._ownership.owner(self._block, run.entering[self._block], root, low, low + size, True)
        return owner is Owner.DECLARED

    def _value(self, run: Interpreter, term: Term) -> Value | None:
        state = run.entering[self._block]
        if term.kind == "register" and term.value in GENERAL:
            return run.machine.get(state, term.value)
        is_slot = term.kind == "load" and term.width == 64 and term.args[0] is self._terms.register(RSP)
        if not is_slot or (top := run.machine.get(state, RSP).place) is None:
            return None
        return run.machine.memory.read(state.objects, top[0], Range(top[1] + term.value, top[1] + term.value, 0), 8)
