"""The arguments that a function may not have.

Unknown code is taken to read every register that may hold one, so whatever a caller left in the others looks like an
input. That is safe, but a report must not blame it.
"""

from weakref import WeakKeyDictionary

from iced_x86 import Mnemonic

from vectbin.analysis.domain.labels import Source, either, union
from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value, vector_index
from vectbin.analysis.interproc.summary import Summary
from vectbin.ir import registers
from vectbin.ir.function import Ending
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import ARGUMENTS, VECTOR_ARGUMENTS
from vectbin.support.graphs import settle

_PASSING = registers.bits((*ARGUMENTS, *VECTOR_ARGUMENTS))
_doubtful: WeakKeyDictionary[Summary, int] = WeakKeyDictionary()
_read: WeakKeyDictionary[Summary, int] = WeakKeyDictionary()


def doubtful(summary: Summary) -> int:
    """The labels of the arguments past the last one that it reads, and of what lies behind them."""
    if summary not in _doubtful:
        shown = union(labels for (_, channel), labels in summary.observed.items() if channel == "call")
        shown |= union(x for call in summary.calls for bit, x in call.passed.items() if bit & doubtful(call.callee))
        found = (bit for bit, source in summary.labels.among(either(shown)) if _is_past(source, _reads(summary)))
        _doubtful[summary] = sum(found)
    return _doubtful[summary]


def _is_past(source: Source, read: int) -> bool:
    if vector_index(source) is not None:
        return not read & registers.bits(VECTOR_ARGUMENTS[VECTOR_ARGUMENTS.index(source.start) :])
    root = argument_root(source.root)
    index = by_value(source) if root is None else argument_index(root)
    return index is not None and not read & registers.bits(ARGUMENTS[min(index, len(ARGUMENTS) - 1) :])


def _reads(summary: Summary) -> int:
    """The registers whose values on entry it uses, itself or in a function that it is known to call."""
    if summary in _read:
        return _read[summary]
    function, live = summary.function, dict.fromkeys(summary.function.blocks, 0)
    callees = dict.fromkeys((call.address for call in summary.calls), 0)
    for call in summary.calls:
        callees[call.address] |= _reads(call.callee)

    def entering(address: int) -> int:
        block = function.blocks[address]
        found = union(live[successor] for successor in block.successors)
        if block.ending is not Ending.LOCAL and not (block.ending is Ending.INDIRECT_JUMP and block.successors):
            found = callees.get(block.operations[-1].address if block.operations else address, 0)
        for operation in reversed(block.operations):
            is_padding = operation.instruction.mnemonic == Mnemonic.PUSH and address == function.address
            found &= ~operation.access.writes if operation.flow is Flow.NEXT else -1
            found |= 0 if is_padding else operation.access.reads & _PASSING
        return found

    settle(live, reversed(function.blocks), entering)
    _read[summary] = live[function.address]
    return _read[summary]
