"""Keep a power of a loop's factor in the outer frame, so that a sweep covers only its iteration's reach."""

from math import ceil

from vectbin.analysis.bounds.run_time.growth import Exponential, Growth
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import ancestors
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.run_time.arithmetic import evaluate
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.run_time.sources import Sources

_HIGHEST = 1 << 30


class Narrowing:
    """The power is 1 before the loop, and is multiplied in its head."""

    def __init__(self, frame: FrameUser, growth: Growth) -> None:
        """Nothing is changed yet. Raises Refusal."""
        self._frame, self._growth, head = frame, growth, growth.loop.head
        self._sources = Sources(frame, growth.moment, [bound.rest for bound in (growth.above, growth.below) if bound])
        structure = frame.extents.run_time.forms.structure
        outer = [loop.blocks for loop in structure.loops() if head in loop.blocks and loop.head != head]
        before = ancestors(structure.immediate_dominators, head)
        self._start = self._first_place(*(at for at in before if all(at in blocks for blocks in outer)))
        self._step = self._first_place(head)
        frame.at(growth.moment.operation)
        frame.check()
        self._factor = growth.above.factor

    def install(self) -> "Narrowing":
        frame, growth, key = self._frame.claim(), self._growth, ("power", self._growth.loop.head, self._factor)
        is_new, slot = key not in frame.slots, frame.slot(key)
        self._found, self._power = self._sources.install(), (self._frame.at(growth.moment.operation) + slot).at(64)
        if is_new:
            code = Builder()
            code.put("mov", (self._frame.at(self._start) + slot).at(64), 1)
            self._frame.put_before(self._start, code)
            self._multiply((self._frame.at(self._step) + slot).at(64))
        return self

    def narrow(self, code: Builder, step: int) -> None:
        """Move the roles `table` and `span` inwards, by multiples of `step`. `offset` and `row` are scratch."""
        table, span, bound, zero = map(code.general, ("table", "span", "bound", "offset"))
        self._evaluate(code, self._growth.above, bound)
        code.put("sub", bound, table)
        code.put("and", bound, -step)
        code.put("cmp", bound, span)
        code.put("cmovb", span, bound)
        if self._growth.below:
            self._evaluate(code, self._growth.below, bound)
            code.put("mov", zero.at(32), 0)
            code.put("neg", bound)
            code.put("sub", bound, table)
            code.put("and", bound, -step)
            code.put("cmovs", bound, zero)
            code.put("cmp", bound, span)
            code.put("cmova", bound, span)
            code.put("add", table, bound)
            code.put("sub", span, bound)

    def _evaluate(self, code: Builder, bound: Exponential, total: Operand) -> None:
        site, part = self._growth.moment, code.general("offset")
        is_ahead = self._step in self._frame.rewritten.function.blocks[site.block].operations[site.position + 1 :]
        evaluate(code, bound.rest, self._found, total)
        code.put("imul", part, self._power, ceil(bound.rate if is_ahead else bound.rate / bound.factor))
        code.put("add", total, part)

    def _multiply(self, power: Operand) -> None:
        code = Builder()
        value, highest = code.general("value"), code.general("highest")
        with keeping_flags(code, self._frame.rewritten.live[self._step.address]):
            code.put("imul", value, power, self._factor)
            code.put("mov", highest.at(32), _HIGHEST)
            code.put("cmp", value, highest)
            code.put("cmova", value, highest)
            code.put("mov", power, value)
        self._frame.put_before(self._step, code)

    def _first_place(self, *blocks: int) -> Operation:
        for block in filter(self._frame.takes_stubs, blocks):
            for moment in self._frame.extents.run_time.forms.moments(block).values():
                if self._frame.takes_stub(moment) and self._frame.find(moment.operation):
                    return moment.operation
        raise Refusal(Reason.LENGTH_LOST)
