"""Bound `x % n` for the blocks that follow, where the compiler has written it with a reciprocal."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.address_split import Splitter
from vectbin.analysis.bounds.terms import AnalysisRuns, BlockTerms
from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.state import State
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interp.strict_runs import once_per_run
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Operation

_PRODUCTS = (Mnemonic.MUL, Mnemonic.IMUL, Mnemonic.MULX)
_SHIFTS = (Mnemonic.SHR, Mnemonic.SAR)
_DIFFERENCES = (Mnemonic.SUB, Mnemonic.ADD, Mnemonic.LEA)
_MAX_OPERATIONS, _MAX_SPAN = 200, 1 << 16


def run_with_remainders(settle: Callable[..., StrictRun]) -> StrictRun:
    """A settled run. It is made again, with `invariants`, if the first finds a remainder. Raises OverBudget."""
    found = _remainders(run := settle())
    return settle(invariants=found) if found else run


@once_per_run
def _remainders(run: StrictRun) -> dict[int, State]:
    return {at: state for block in sorted(run.entering) for at, state in _bounded(run, run.function.blocks[block])}


def _bounded(run: StrictRun, block: Block) -> Iterator[tuple[int, State]]:
    """What holds after each sum that follows a product and a shift."""
    mnemonics = (operation.instruction.mnemonic for operation in block.operations)
    may_divide = all(any(mnemonic in kind for mnemonic in mnemonics) for kind in (_PRODUCTS, _SHIFTS, _DIFFERENCES))
    if not may_divide or len(block.operations) > _MAX_OPERATIONS:
        return
    if (
        len(block.successors) == 1 == len(run.structure.predecessors[block.successors[0]])
        and block.ending is Ending.LOCAL
    ):
        following = Operation(block.successors[0], b"\x90")
        block = replace(block, operations=[*block.operations, following])
    terms, splitter = BlockTerms(block, AnalysisRuns(run, run, ())), Splitter(lambda term: term.value, strides=False)
    for position, (operation, following) in enumerate(pairwise(block.operations), 1):
        results = operation.access.results if operation.instruction.mnemonic in _DIFFERENCES else ()
        for location in (field.location for field in results if field.location in registers.GENERAL):
            term = terms.registers[position][location]
            known = intervals.truncate(splitter.range_of(term), 64)
            if known.span < min(term.value.number.span, _MAX_SPAN):
                state = terms.states[position].copy()
                state.registers[location] = values.number(0, 64, known)
                yield following.address, state
