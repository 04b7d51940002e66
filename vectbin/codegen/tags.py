"""The findings that a stub may declare, and the forms in which the second scan lets them through."""

from collections.abc import Set
from typing import Literal

from iced_x86 import Mnemonic, RegisterExt

from vectbin.analysis.interp.transfer import Channel
from vectbin.ir.instruction import Operation

Role = Literal["original", "added", "barrier"]
"""A barrier is a jump that is taken only if a proof or a listed assumption fails, as when no known target matched.
So is the way into adaptive clones, which the second scan does not follow."""
Tag = Literal[
    "masked",
    "guard",
    "limit",
    "retry",
    "store guard",
    "masked store",
    "gather",
    "scatter",
    "aes",
    "gfni",
    "alone",
    "recheck",
    "replaced",
    "replacement start",
    "blinding",
    "emptied",
    "pruned",
    "tidying",
    "adaptive",
]
"""A load with a secret mask; a guard's branch and its fallback load; the test that a path past a limit is a decoy;
the test that a compare-and-swap met no other store; a shared store's guards of its range and its page; a packed store
with a secret mask; a gather and a scatter with secret indices. Their masks must still be public. Then AES-NI and GFNI,
behind tests. `guard_forms` has the form of those and of the second, and `swap_forms` those of the fourth and the fifth.
"alone" declares nothing: the stub asks whether the process has one thread, which must then be found out at load.
"recheck" has the tests that nothing else has run or written meanwhile, in the forms of `swap_forms`.
"adaptive" declares nothing either: it is all the code of the adaptive clones, on which no claim rests.

The others are for the instruction-level channels: what takes an instruction's place, and its first stretch; the part
of that which only blinds; a block operation whose work was done by blinded stores; an instruction shown to be safe;
what parks, restores and wipes the scratch registers of the replacements in its block.
"""

_PACKED_STORES = (Mnemonic.VMOVDQU8, Mnemonic.VMOVDQU32)


def is_declared(tags: Set[Tag], channel: Channel, operation: Operation) -> bool:
    instruction = operation.instruction
    if channel == "mask":
        if operation.semantics.stores:
            return "masked store" in tags and instruction.mnemonic in _PACKED_STORES and _is_whole_line(operation)
        return "masked" in tags and not instruction.is_vsib
    if channel == "branch":
        return "limit" in tags and bool(instruction.is_jcc_short_or_near)
    if instruction.is_vsib and RegisterExt.is_zmm(instruction.memory_index):
        forms = {("gather", "load", Mnemonic.VPGATHERDD), ("scatter", "store", Mnemonic.VPSCATTERDD)}
        return any((tag, channel, instruction.mnemonic) in forms for tag in tags)
    return False


def _is_whole_line(operation: Operation) -> bool:
    return bool(RegisterExt.is_zmm(operation.instruction.op1_register))
