"""Where the effort goes in a whole-file run on a large file.

Every limit is a count and not a time, so that every run gives the same bytes.
"""

from iced_x86 import Mnemonic, Register

from vectbin.analysis.domain.labels import either
from vectbin.analysis.interp.fixpoint import BUDGET
from vectbin.analysis.interproc.summary import Summary
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow

SEPARATE = "a whole-file run analyses on its own"
PAST_BUDGET = "is past the budget of a whole-file run"
"""Why a call is not followed, to go after "which"."""

_LEAST_STEPS, _STEPS_PER_INSTRUCTION = 2000, 30
_STEPS_PER_LOOKUP = 1000
_MAX_WEIGHT = 110
_CIPHER_LOOKUPS = 4
_NO_ACCESS = (Mnemonic.LEA, Mnemonic.NOP)


def budget(function: Function) -> int:
    """The steps for one run. They grow with the code, so a file's time does too."""
    size = sum(len(block.operations) for block in function.blocks.values())
    return min(_LEAST_STEPS + _STEPS_PER_INSTRUCTION * size + _STEPS_PER_LOOKUP * _indexed(function), BUDGET)


def may_look_up(function: Function) -> bool:
    """Whether it may be a table cipher, by the form of its instructions alone."""
    return _indexed(function) >= _CIPHER_LOOKUPS


def is_heavy(summary: Summary) -> bool:
    """Whether it costs too much to apply at every call, and would make each caller's summary heavier still."""
    used = summary.relevant
    stores = 0
    for _, _, _, value in summary.stores():
        used |= value.labels
        stores += 1
    return stores + either(used).bit_count() > _MAX_WEIGHT


def _indexed(function: Function) -> int:
    """The accesses whose address has an index register."""
    instructions = (operation.instruction for operation in function.operations() if operation.flow is Flow.NEXT)
    return sum(one.memory_index != Register.NONE and one.mnemonic not in _NO_ACCESS for one in instructions)
