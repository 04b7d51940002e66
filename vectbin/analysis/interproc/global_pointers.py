"""What a pointer in the file's writable data may hold: what it starts as, and what any code stores there."""

from collections.abc import Callable, Iterator
from functools import reduce

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, WORD
from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import GLOBALS, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.call_graph import CallGraph
from vectbin.analysis.interproc.summary import Summary
from vectbin.cfg.recover import Program
from vectbin.ir.registers import RAX
from vectbin.support.graphs import walk

_WIDEST_STORE, _LARGEST_HEADER = 64, 512
"""How far before a pointer a store that covers it may start, and a structure that holds it."""
_LARGEST_SETTER = 500
"""In instructions, with its callees'."""
_ANY_POINTER = values.pointer(0, Root(Kind.INPUT))


def held_in(slot: int, constants: Constants, graph: CallGraph, summary_of: Callable[[int], Summary]) -> Value:
    """Raises NoSummary."""
    program, held = graph.program, [constants.entries(Range(slot, slot, 0), WORD)]
    start = _structure_around(program, slot)
    takers = {program.xrefs.start_before(at) or at for at in program.xrefs.takers.get(start, ())}
    setters = {function for function in takers if _may_be_setter(graph, function)}
    for summary in map(summary_of, sorted(setters.union(_naming_writers(program, slot)))):
        contents = summary.exit.objects.get(GLOBALS, EMPTY)
        held += [x.value if x.value.width == 64 else values.unknown(0, 64) for x in contents.cells(slot, slot + WORD)]
        if summary.function.address in setters:
            # An array of records gets a pointer at a variable offset. A copy of bytes is meant for a buffer before it.
            stored = (root for value, _ in contents.weakly_stored(slot, slot + WORD) for root, _ in value.pointers)
            is_set = any(not root.is_many if root.kind is Kind.INPUT else root.in_file for root in stored)
            held += [_ANY_POINTER] * (is_set or _is_getter(summary, start))
    return reduce(values.join, held)


def _naming_writers(program: Program, slot: int) -> Iterator[int]:
    xrefs = program.xrefs
    for start in range(slot + WORD - _WIDEST_STORE, slot + 1, WORD):
        for at in xrefs.namers.get(start, ()):
            if slot < start + sum(store.size for store in program.operation(at).semantics.stores):
                yield xrefs.start_before(at) or at


def _structure_around(program: Program, slot: int) -> int:
    """The nearest address up to a writable pointer's that the code takes, or else that one."""
    image = program.image
    before = (at for at in range(slot, slot - _LARGEST_HEADER, -WORD) if at in program.xrefs.computed)
    start = next(before, slot)
    ends_early = any(symbol.address == start and 0 < symbol.size <= slot - start for symbol in image.symbols)
    return slot if ends_early or image.is_read_only(start, start + 1) else start


def _may_be_setter(graph: CallGraph, function: int) -> bool:
    """One that calls through a pointer may lead back to the function that asks."""
    is_small = graph.is_within(_LARGEST_SETTER, function)
    return is_small and not any(map(graph.calls_through_pointer, walk([function], graph.callees)))


def _is_getter(summary: Summary, address: int) -> bool:
    """Whether it hands an address to its caller, and has put no result there."""
    given = [value for root, _, _, value in summary.stores() if argument_root(root)]
    given += [summary.exit.registers[RAX]] if RAX in summary.uses.result_registers else []
    is_given = any(root.in_file and root.key + at.low == address for value in given for root, at in value.pointers)
    return is_given and GLOBALS not in summary.exit.objects
