"""Where a stub finds the public values that an extent is computed from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.bounds.run_time.extent import RunTimeExtent
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.roots import FAR, FRAME, Root
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import Operand, general, in_file
from vectbin.codegen.outer_frame import OuterFrame
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RED_ZONE
from vectbin.ir.semantics import Expr
from vectbin.ir.structure import ancestors
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.run_time.outer_frame import stack_arguments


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

    def __init__(self, rewritten: Rewritten, extents: Extents, site: Moment, forms: Iterable[Polynomial]) -> None:
        """Nothing is changed yet. Raises Refusal."""
        self._rewritten, self._extents, self._site = rewritten, extents, site
        self._forms, self._run = extents.run_time.forms, extents.views.likely
        self._found: dict[Symbol, Source] = {}
        self._kept: dict[Symbol, _Kept] = {}
        for form in forms:
            for symbol in (x for x in form.symbols() if x not in self._found and x not in self._kept):
                if isinstance(symbol.name, Root):
                    self._found[symbol] = Source(in_file(symbol.name.key) if symbol.name.in_file else self._in_frame(0))
                elif symbol.name and (source := next(self._holding(symbol.name, self._site), None)):
                    self._found[symbol] = source
                else:
                    self._kept[symbol] = self._earliest(symbol)
        self._frame = rewritten.outer_frame
        if self._kept:
            self._in_frame(0)
            self._frame = self._frame or OuterFrame(stack_arguments(extents.views.strict, extents.image))

    @classmethod
    def of(cls, context: BlockContext, extent: RunTimeExtent) -> "Sources":
        forms = filter(None, (extent.start, extent.span, extent.stride))
        return cls(context.rewritten, context.extents, extent.moment, forms)

    def install(self) -> dict[Symbol, Source]:
        """Keep what is gone by the site. Raises Refusal."""
        rewritten, frame, found = self._rewritten, self._frame, dict(self._found)
        for symbol, (source, before) in self._kept.items():
            assert frame is not None
            rewritten.outer_frame, key = frame, (symbol, before and before.address)
            if before is None:
                offset, width = frame.of_register(source.word.number), source.word.width
                found[symbol] = Source(self._in_frame(offset).at(width))
                continue
            if key not in frame.slots:
                code, slot = Builder(), self._in_frame(frame.slot(key), before).at(64)
                source.fetch(code, code.general("value"))
                code.put("mov", slot, code.general("value"))
                rewritten.before.setdefault(before.address, []).insert(0, code.stub(rewritten.live[before.address]))
            found[symbol] = Source(self._in_frame(frame.slot(key)).at(64))
        return found

    def _earliest(self, symbol: Symbol) -> _Kept:
        """Any moment between its definition and the site will do, if every way to the site passes it."""
        name, structure, rewritten = symbol.name, self._forms.structure, self._rewritten
        assert isinstance(name, ValueNumber)
        made_at, which = name.definition
        if made_at is None and isinstance(which, int) and which in registers.GENERAL:
            return _Kept(Source(general(which, name.width)), None)
        chain = [self._site.block, *ancestors(structure.immediate_dominators, self._site.block)]
        for block in reversed(chain[: chain.index(symbol.block) + 1] if symbol.block in chain else chain):
            is_decoy, is_stand_in = block in rewritten.predicated, rewritten.function.blocks[block].may_trap
            is_stand_in |= block in rewritten.regions and block not in self._extents.ownership.decoys
            for moment in () if is_stand_in else self._forms.moments(block).values():
                if moment is self._site:
                    break
                operation = moment.operation
                if is_decoy and (operation.access.memory or operands.uses_stack_pointer(operation)):
                    continue
                source = next(self._holding(name, moment), None) or self._loading(name, moment)
                if source and self._anchor(operation):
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
            for cell in state.objects.get(FRAME, EMPTY).cells(top[1] - RED_ZONE, FAR):
                excess = _excess(name, cell.value) if cell.value.width >= name.width else None
                if excess is not None and not self._forms.held(moment.states, (FRAME, *cell[:2])).is_secret:
                    yield Source(self._in_frame(cell.start).at(name.width), excess)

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

    def _in_frame(self, offset: int, operation: Operation | None = None) -> Operand:
        """An address, counted from the return address, at the site or another instruction. Raises Refusal."""
        anchor = self._anchor(operation or self._site.operation)
        if anchor is None:
            raise Refusal(Reason.LENGTH_LOST)
        return anchor + offset

    def _anchor(self, operation: Operation) -> Operand | None:
        """The address of the return address."""
        block = self._rewritten.function.block_of[operation.address]
        if block.address not in self._extents.views.strict.entering:
            return None
        position, live = block.operations.index(operation), self._rewritten.live[operation.address]
        near = self._extents.terms(block).register_near(FRAME, position, live)
        return near and general(near[0]) + -near[1]


def _excess(name: ValueNumber, value: Value) -> int | None:
    """By how much a value is larger than the named one, if they are related."""
    related = value.vn is not None and value.vn.definition == name.definition and value.vn.width >= name.width
    return value.vn.delta if value.vn and related and (name.width >= 32 or not value.vn.delta) else None
