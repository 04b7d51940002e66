"""Keep a power of a loop's factor in the outer frame, so that a sweep ends where its iteration's reach does."""

from math import ceil

from vectbin.analysis.bounds.run_time.growth import Growth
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
        self._sources = Sources(frame, growth.moment, [growth.rest])
        dominators = frame.extents.run_time.forms.structure.immediate_dominators
        self._start = self._first_place(*ancestors(dominators, head))
        self._step = self._first_place(head)
        frame.at(growth.moment.operation)
        frame.check()

    def install(self) -> "Narrowing":
        frame, growth, key = self._frame.claim(), self._growth, ("power", self._growth.loop.head, self._growth.factor)
        is_new, slot = key not in frame.slots, frame.slot(key)
        self._found, self._power = self._sources.install(), (self._frame.at(growth.moment.operation) + slot).at(64)
        if is_new:
            code = Builder()
            code.put("mov", (self._frame.at(self._start) + slot).at(64), 1)
            self._frame.put_before(self._start, code)
            self._multiply((self._frame.at(self._step) + slot).at(64))
        return self

    def narrow(self, code: Builder, step: int) -> None:
        """Lower the role `span` to a multiple of `step`. The roles `offset` and `row` are scratch."""
        growth, (span, end, part) = self._growth, map(code.general, ("span", "end", "offset"))
        operations = self._frame.rewritten.function.blocks[growth.moment.block].operations
        is_ahead = self._step in operations[growth.moment.position + 1 :]
        evaluate(code, growth.rest, self._found, end)
        code.put("imul", part, self._power, ceil(growth.rate if is_ahead else growth.rate / growth.factor))
        code.put("add", end, part)
        code.put("sub", end, code.general("table"))
        code.put("and", end, -step)
        code.put("cmp", end, span)
        code.put("cmovb", span, end)

    def _multiply(self, power: Operand) -> None:
        code = Builder()
        value, highest = code.general("value"), code.general("highest")
        with keeping_flags(code, self._frame.rewritten.live[self._step.address]):
            code.put("imul", value, power, self._growth.factor)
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
