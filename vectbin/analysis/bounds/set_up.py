"""What the functions that set an object up show of its size: how much they allocate or fill, and what they store.

A caller may set it up in another way, so all that comes from here needs a guard.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import prod

from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.cells import EMPTY, Cell, StoredBy
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import Labels, OverBudget, Source
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import FAR, GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import ArgumentFacts
from vectbin.analysis.models.imports import ALLOCATED_SIZES
from vectbin.analysis.taint.layouts import LARGE, OPEN_ENDED, Relatives
from vectbin.analysis.taint.writers import Writers
from vectbin.ir import clone_ids
from vectbin.ir.registers import ARGUMENTS, RAX

_MOST_WRAPPERS = 3


class SetUp:
    def __init__(self, summarizer: Summarizer, entries: tuple[int, ...]) -> None:
        self._summarizer, self._writers = summarizer, Writers(Relatives(summarizer, entries))
        self.informed = cache(self._informed)
        self._allocations = cache(self._sizes)

    def allocated(self, function: int, root: Root) -> range | None:
        """The bytes of what a function or its callees allocate at a site, if its size is a constant."""
        sizes = self._allocations(function, (), clone_ids.address_of(root.key), _MOST_WRAPPERS)
        return range(max(sizes)) if sizes and all(sizes) else None

    def pointed_to(self, function: int, root: Root) -> range | None:
        """The bytes behind a pointer field, if the file stores only allocations and tables of its own there."""
        if not root.parent or root.is_many:
            return None
        writes = self._writers.of(function, root.parent, root.key, root.key + 8)
        held = [(x.writer.function.address, x.value) for x in writes if x.is_fixed and x.value.width == 64]
        if root.parent == GLOBALS and writes:
            held.append((function, self._initial(root.key, 8)))
        spans = []
        for writer, (target, offsets) in ((writer, part) for writer, value in held for part in value.parts):
            is_kept = target.kind is Kind.INPUT and target.parent and target.key == root.key
            if is_kept or (target is NUMBER and offsets[:2] == (0, 0)):
                continue
            span = self._object(writer, target) if offsets.exact else None
            if not span:
                return None
            spans.append(range(span.start - offsets.low, span.stop - offsets.low))
        return range(min(x.start for x in spans), max(x.stop for x in spans)) if spans else None

    def filled(self, function: int, root: Root, origin: int) -> range | None:
        """The unbroken bytes around an offset that other functions write, if those are an array of one length."""
        writes = [x for x in self._writers.of(function, root, -FAR, FAR) if x.writer.function.address != function]
        start = stop = -FAR
        for write in sorted(writes, key=lambda write: write.start):
            if write.start > max(stop, origin):
                break
            start, stop = write.start if write.start > stop else start, max(stop, write.stop)
        return range(start, stop) if start > -OPEN_ENDED and origin + LARGE <= stop < OPEN_ENDED else None

    def _informed(self, run: Interpreter) -> Interpreter | None:
        """A run of the same function that starts with the range that the writers give each field, if any has one."""
        fields = (source for source in run.machine.memory.labels.sources if source.kind == "field")
        known = [(x, reach) for x in fields if not x.root.is_many and (reach := self._range(run.function.address, x))]
        if not known:
            return None
        memory = Memory(self._summarizer.constants, Labels())
        informed = Interpreter(run.function, memory, self._summarizer)
        for (_, root, start, stop), reach in known:
            value = memory.cell(EMPTY, root, start, stop).value._replace(parts=((NUMBER, reach),))
            informed.start_with(root, Cell(start, stop, value, StoredBy.NOBODY))
        with suppress(OverBudget):
            informed.run()
            return informed
        return None

    def _range(self, function: int, field: Source) -> Range | None:
        """Of a number that some other function stores in a field, and that none stores without a bound."""
        _, root, start, stop = field
        writes = self._writers.of(function, root, start, stop)
        # A store of unknown extent fills an array beside the field.
        writes = [x for x in writes if x.is_fixed or x.stop - x.start < OPEN_ENDED or x.start == start]
        if all(write.writer.function.address == function for write in writes):
            return None
        held = self._initial(start, stop - start) if root == GLOBALS else values.constant(0, 8 * (stop - start))
        for write in writes:
            if not write.is_fixed or write.start > start or write.stop < stop:
                return None
            held = values.join(held, Cell(*write[1:4], StoredBy.SELF).cut(start, stop).value)
        reach = intervals.unsigned(held.number, held.width)
        return reach if 0 < reach.high < min(OPEN_ENDED, (1 << held.width) - 1) else None

    def _initial(self, address: int, size: int) -> Value:
        return self._summarizer.constants.entries(Range(address, address, 0), size)

    def _object(self, function: int, root: Root) -> range | None:
        if root.kind is Kind.HEAP:
            return self.allocated(function, root)
        span = self._summarizer.program.data_objects.around(root.key) if root.in_file else None
        return span and range(span.start - root.key, span.stop - root.key)

    def _sizes(self, function: int, facts: ArgumentFacts, site: int, depth: int) -> list[int]:
        """For each way from a function to an allocation site; 0 where the size is not a constant."""
        try:
            run = self._summarizer.interpret(function, facts)[0]
        except OverBudget:
            return [0]
        found = []
        block = run.function.block_of.get(site)
        factors = ALLOCATED_SIZES.get(block.callee.name or "") if block and block.callee else None
        if block and factors and block.address in run.entering:
            *_, state = run.entering[block.address], *(state for _, state in run.replay(block))
            numbers = (run.machine.get(state, location).number for location in factors)
            return [prod(max(number.low, 0) * number.exact for number in numbers)]
        for callee, passed, inner in _ways(run, site):
            found += self._allocations(callee, passed, inner, depth - 1) if depth else [0]
        return found


def _ways(run: Interpreter, site: int) -> Iterator[tuple[int, ArgumentFacts, int]]:
    """The callees that lead to an allocation site or stand for one, each with its constant arguments and the site."""
    for call in run.caller.calls.values():
        result = call.callee.exit.registers.get(RAX) if call.address == site else None
        sites = [root.key for root, _ in result.pointers if root.kind is Kind.HEAP] if result else []
        if not sites and any(site in summary.function.block_of for summary in callers_first([call.callee])):
            sites = [site]
        known = ((at, value) for at, value in zip(ARGUMENTS, call.arguments, strict=False) if value.number.exact)
        passed = tuple((at, Value(0, 64, value.parts)) for at, value in known)
        yield from ((call.callee.function.address, passed, inner) for inner in sites)
