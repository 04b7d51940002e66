"""Prove the targets of a `switch` that has no range check, where intervals cannot bound its index."""

from vectbin.analysis.bounds.address_split import Splitter
from vectbin.analysis.bounds.terms import AnalysisRuns, BlockTerms
from vectbin.analysis.domain.intervals import Range
from vectbin.ir.function import Block


def reachable_cases(views: AnalysisRuns, block: Block) -> set[int] | None:
    """Those of the jump that ends a block, by trying every value that its index is computed from."""
    run, terms = views.strict, BlockTerms(block, views)
    program, splitter = run.caller.program, Splitter(lambda term: term.value, strides=False)
    jump = block.operations[-1].instruction.ip
    for position, address in reversed(terms.addresses.items()) if program.is_switch(jump) else ():
        load = block.operations[position]
        if len(address.value.parts) == 1 and (root := address.value.parts[0][0]).in_file and not address.value.place:
            parts = splitter.split(address)
            splitter.tighten(parts.terms)
            index, start = splitter.reach(parts.terms), parts.constant - root.key
            table = root, Range(start + index.low, start + index.high, index.step)
            found = run.jumps.try_entries(block, run.entering[block.address], load.address, table)
            return found and program.without_holes(jump, found)
    return None
