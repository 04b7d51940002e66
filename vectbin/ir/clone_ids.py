"""Addresses for instructions that a function holds more than once, because they were cloned or inlined.

A key is the instruction's address in the file, with the number of its instance above the 48 bits that can have.
"""

from copy import copy

from vectbin.ir.instruction import Operation

_BITS = 48


def key(address: int, instance: int) -> int:
    return address | instance << _BITS


def address_of(key: int) -> int:
    return key & (1 << _BITS) - 1


def instance_of(key: int) -> int:
    """0 for a function's own instructions."""
    return key >> _BITS


def rekeyed(operation: Operation, instance: int) -> Operation:
    operation.semantics  # noqa: B018 - it is lifted at the real address, once for all instances
    clone = copy(operation)
    clone.address, clone.end = key(operation.address, instance), key(operation.end, instance)
    return clone
