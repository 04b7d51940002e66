"""What a whole-file run does not try. Most of its functions with secret branches are parsers and big numbers."""

from collections.abc import Collection

from iced_x86 import Mnemonic, Register

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.models.imports import STAND_INS
from vectbin.codegen.outcomes import Leak
from vectbin.ir import registers
from vectbin.ir.function import Function

_CIPHER_LOOKUPS = 8
_SCHEDULE_BRANCHES = 64
_COMBINING = (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.OR, Mnemonic.XOR, Mnemonic.LEA)


def may_linearize(contexts: Contexts, function: Function, leaks: Collection[Leak]) -> bool:
    lookups = sum(channel == "load" for _, channel in leaks)
    branches = [function.block_of[at].address for at, channel in leaks if channel == "branch"]
    is_open = any(channel == "call" for _, channel in leaks)
    regions = function.structure.regions
    loop_exits = sum(bool(regions[block].cycle) for block in branches if block in regions)
    if len(branches) == len(leaks) <= _SCHEDULE_BRANCHES:
        return True  # a key schedule that tests bits: no secret reaches an address or a call
    # Most regions of such a function are refused, which takes long to find out.
    limits = contexts.limits
    if loop_exits > limits.loop_exits or (is_open and len(branches) > limits.open_branches):
        return False
    is_cipher = lookups >= max(_CIPHER_LOOKUPS, len(branches)) and not is_open
    return is_cipher or contexts.work(function.address) <= limits.region_work


def only_follows_pointers(contexts: Contexts, function: Function, leaks: Collection[Leak]) -> bool:
    """In a large run: whether every secret address is a pointer plus a constant, with no index that may be bounded."""
    return not contexts.limits.sweeps_pointer_chases and not any(
        may_stand_in(contexts, function, at) if channel == "call" else channel == "division" or _is_sum(function, at)
        for at, channel in leaks
    )


def may_stand_in(contexts: Contexts, function: Function, call: int) -> bool:
    callee = function.block_of[call].callee
    return callee.name in STAND_INS if callee else contexts.reaches_import(function.address, call)


def _is_sum(function: Function, at: int) -> bool:
    """Whether an access has an index, or its block adds one to its base."""
    *earlier, access = (op for op in function.block_of[at].operations if op.address <= at)
    if access.instruction.memory_index != Register.NONE or access.instruction.memory_base == Register.NONE:
        return True
    base = registers.bits(field.location for field in registers.fields(access.instruction.memory_base))
    made = next((op for op in reversed(earlier) if op.access.writes & base), None)
    return made is not None and made.instruction.mnemonic in _COMBINING and made.access.reads & ~base != 0
