"""Where a stub finds the public values that an extent is computed from."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.bounds.spills import spills
from vectbin.analysis.domain.roots import FRAME, Root
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import Operand, general, in_file
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import Expr
from vectbin.ir.structure import ancestors
from vectbin.passes.memory.run_time.outer_frame import FrameUser


class Source(NamedTuple):
    word: Operand
    """A register or memory. Without a width, it is the address that counts."""
    excess: int = 0
    """By how much it is larger than the value."""

    def fetch(self, code: Builder, into: Operand) -> None:
        """A dword counts as signed, since no length is that large."""
        if self.word.width:
            code.fetch(into, self.word, signed=self.word.width == 32)
        else:
            code.put("lea", into, self.word)
        if self.excess:
            code.put("lea", into, into + -self.excess)


class _Kept(NamedTuple):
    source: Source
    before: Operation | None
    """None on entry."""


class Sources:
    """For one site."""

    def __init__(self, frame: FrameUser, site: Moment, forms: Iterable[Polynomial]) -> None:
        """Nothing is changed yet. Raises Refusal."""
        self._frame, self._rewritten, self._site = frame, frame.rewritten, site
        self._forms, self._run = frame.extents.run_time.forms, frame.extents.views.likely
        self._found: dict[Symbol, Source] = {}
        self._kept: dict[Symbol, _Kept] = {}
        for symbol in dict.fromkeys(symbol for form in forms for symbol in form.symbols()):
            name = symbol.name
            if isinstance(name, Root):
                self._found[symbol] = Source(in_file(name.key) if name.in_file else frame.at(site.operation))
            elif name and (source := next(self._holding(name, site), None)):
                self._found[symbol] = source
            else:
                self._kept[symbol] = self._earliest(symbol)
        if self._kept:
            frame.at(site.operation)
            frame.check()

    def install(self) -> dict[Symbol, Source]:
        """Keep what is gone by the site."""
        found = dict(self._found)
        self._rewritten.lengths |= {x.name.definition for x in (*found, *self._kept) if isinstance(x.name, ValueNumber)}
        for symbol, (source, before) in self._kept.items():
            frame, start = self._frame.claim(), self._frame.at(self._site.operation)
            if before is None:
                found[symbol] = Source((start + frame.of_register(source.word.number)).at(source.word.width))
                continue
            if (key := (symbol, before.address)) not in frame.slots:
                code = Builder()
                source.fetch(code, code.general("value"))
                code.put("mov", self._frame.at(before) + frame.slot(key), code.general("value"))
                self._frame.put_before(before, code)
            found[symbol] = Source((start + frame.slot(key)).at(64))
        return found

    def _earliest(self, symbol: Symbol) -> _Kept:
        """Any moment between its definition and the site will do, if every way to the site passes it."""
        name = symbol.name
        assert isinstance(name, ValueNumber)
        made_at, which = name.definition
        if made_at is None and isinstance(which, int) and which in registers.GENERAL:
            return _Kept(Source(general(which, name.width)), None)
        chain = [self._site.block, *ancestors(self._forms.structure.immediate_dominators, self._site.block)]
        chain = chain[: chain.index(symbol.block) + 1] if symbol.block in chain else chain
        for block in filter(self._frame.takes_stubs, reversed(chain)):
            for moment in takewhile(lambda moment: moment is not self._site, self._forms.moments(block).values()):
                operation = moment.operation
                if not self._frame.takes_stub(moment):
                    continue
                source = next(self._holding(name, moment), None) or self._loading(name, moment)
                if source and self._frame.find(operation):
                    return _Kept(source, operation)
        raise Refusal(Reason.LENGTH_LOST)

    def _holding(self, name: ValueNumber, moment: Moment) -> Iterator[Source]:
        live, state = self._rewritten.live[moment.operation.address], moment.states[0]
        for location in (x for x in registers.GENERAL if live >> x & 1 and x != registers.RSP):
            excess = _excess(name, self._run.machine.get(state, location))
            if (
                excess is not None
                and not self._forms.read(moment, Expr("register", name.width, (), location)).is_secret
            ):
                yield Source(general(location, name.width), excess)
        top = self._run.machine.get(state, registers.RSP).place
        if top and top[0] == FRAME and moment is self._site and moment.block not in self._rewritten.regions:
            for cell in spills(self._run, state):
                excess = _excess(name, cell.value) if cell.value.width >= name.width else None
                if excess is not None and not self._forms.held(moment.states, (FRAME, *cell[:2])).is_secret:
                    yield Source((self._frame.at(moment.operation) + cell.start).at(name.width), excess)

    def _loading(self, name: ValueNumber, moment: Moment) -> Source | None:
        """The operand that the instruction is about to read."""
        operation = moment.operation
        loads, uses = operation.semantics.loads, operation.access.memory
        if len(loads) != 1 or len(uses) != 1 or not uses[0].certain or operation.flow is not Flow.NEXT:
            return None
        if operation.instruction.is_stack_instruction or operation.instruction.is_string_instruction:
            return None
        value, is_secret = self._forms.read(moment, Expr("load", 8 * min(loads[0].size, 8)))
        excess = _excess(name, value)
        if excess is None or is_secret or not operands.has_plain_address(operation):
            return None
        return Source(address_of(operation.instruction).at(name.width), excess)


def _excess(name: ValueNumber, value: Value) -> int | None:
    """By how much a value is larger than the named one, if they are related."""
    related = value.vn is not None and value.vn.definition == name.definition and value.vn.width >= name.width
    return value.vn.delta if value.vn and related and (name.width >= 32 or not value.vn.delta) else None
