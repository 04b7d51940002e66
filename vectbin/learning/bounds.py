"""The facts that bound a site where the code does not: the size of its object, its offsets, and its loop's rounds."""

from collections.abc import Callable, Iterator, Set
from contextlib import suppress

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.extents import MAX_BYTES, Extents
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.taint.findings import Analysis
from vectbin.cfg.recover import Program
from vectbin.elf.headers import PAGE
from vectbin.ir.function import Function
from vectbin.learning.objects import allocation_at, data_at
from vectbin.learning.observations import Observations
from vectbin.learning.places import accessed_by, value_of
from vectbin.learning.watch import Call, thinned
from vectbin.policy.facts import Fact
from vectbin.policy.model import About
from vectbin.support import deadline
from vectbin.support.grouping import grouped

_EVERY_TIME = 2000
"""After a site has run so often, ever fewer of its addresses are looked at."""


class ObjectSizes:
    """For each of some sites, the size of the largest object that it reached, or None if one could not be told."""

    def __init__(self, program: Program, sites: Set[int]) -> None:
        self._program = program
        self.sizes: dict[int, int | None] = dict.fromkeys(sites, 0)
        self._times = dict.fromkeys(sites, 0)
        self._last: dict[int, range] = {}

    def __call__(self, at: int, call: Call) -> tuple[int, Callable[[], None] | None]:
        instruction, size = self._program.operation(at).instruction, self.sizes[at]
        address, parts = accessed_by(instruction, call.registers), (instruction.memory_base, instruction.memory_index)
        if any(value_of(part, call.registers) >> 63 for part in parts):
            self.sizes[at] = None  # a sweep goes only upwards from the table
        elif size is not None and address not in self._last.get(at, ()):
            found = allocation_at(call.thread, address) or data_at(call.thread, address)
            self._last[at], self.sizes[at] = found or range(0), max(size, len(found)) if found else None
        self._times[at] += 1
        return thinned(self._times[at], _EVERY_TIME), None


def unbounded(analysis: Analysis, seen: Observations) -> set[int]:
    """The loads and stores that a run reached, and whose code gives them no small extent."""
    contexts, found = Contexts(analysis), set[int]()
    sites = (x for x in analysis.findings if x.channel in ("load", "store") and x.address in seen.showing)
    for function, findings in grouped(sites, lambda finding: finding.function).items():
        with suppress(OverBudget, deadline.OutOfTime):
            its = contexts.of(function)
            extents = Extents(its.views(function), analysis.summarizer.policy, its.limits)
            found.update(x.address for x in findings if _needs_bound(extents, x.address))
    return found


def _needs_bound(extents: Extents, at: int) -> bool:
    strict = extents.views.strict
    block = strict.function.block_of.get(at)
    if block is None or block.address not in strict.entering:
        return False
    terms, position = extents.terms(block), [operation.address for operation in block.operations].index(at)
    if position not in terms.addresses or not extents.has_table(terms, position):
        return False
    reach = next(extents.reaches(terms, position, block.operations[position].access.memory[0].size), None)
    return reach is None or reach.span > PAGE


def of_access(at: int, size: int | None, bits: int) -> Iterator[Fact[About]]:
    """An object holds every index, and a range only those that the run's secrets gave."""
    if size and bits // 2 < size <= MAX_BYTES:
        yield Fact("object", at, None, str(size))
    elif 0 < bits < MAX_BYTES and (bits + (bits & -bits)).bit_count() == 1:
        # With a gap among its bits, the index did not vary enough for the bound to be the table's.
        yield Fact("range", at, None, str(1 << bits.bit_length()))


def of_loops(function: Function, seen: Observations) -> Iterator[Fact[About]]:
    """For each secret branch that leaves one, how often it stayed."""
    for block, out in function.structure.cycles_left:
        if (operations := function.blocks[block].operations) and (at := operations[-1].address) in seen.showing:
            stays = (seen.repeats[at, to] for to in function.blocks[block].successors if to != out)
            if (rounds := max(stays, default=0)) > 1:
                yield Fact("loop", at, None, str(1 << rounds.bit_length()))
