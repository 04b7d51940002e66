"""Stores to bytes that are writable but not owned: a compare-and-swap of each element, the same on every target."""

from collections.abc import Iterator
from contextlib import contextmanager

from vectbin.analysis.bounds.extents import Reach
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RAX, RCX, Operand
from vectbin.codegen.reasons import Reason
from vectbin.options import Options
from vectbin.policy.limits import Limits

METHOD = "compare-and-swap of each element in place, which is far slower than a sweep of --owned bytes"
BYTES = 24
"""Of memory for a sweep: the value, room to read past it, and the flags."""
_FLAGS = 16


def against_sharing(options: Options, limits: Limits, steps: int) -> Reason | None:
    """Why bytes that others may be using cannot be rewritten by this many compare-and-swaps, if they cannot."""
    if options.channels:
        return Reason.SHARED_WITH_CHANNELS
    return Reason.SHARED_AND_LARGE if steps > limits.atomic_steps else None


def sweep(code: Builder, reach: Reach, size: int, value: Operand) -> None:
    """`value` is the address of the element. The roles `table` and `offset` must be set."""
    table, offset, index, real = map(code.general, ("table", "offset", "index", "real"))
    with keeping_flags(code, value + _FLAGS):
        code.put("mov", index, 0)
        top = code.place()
        with code.when(predicated=True):
            code.put("mov", real, PREDICATE)
        with code.when(predicated=False):
            code.put("mov", real, 1)
        code.put("mov", RCX.at(32), 0)
        code.put("cmp", index, offset)
        code.put("cmovne", real, RCX)
        code.macro("store_shared_if", table + index, size, value, real)
        code.put("add", index, reach.step)
        code.put("cmp", index, reach.span)
        code.put("jbe", top)
    code.put("mov", value.at(64), 0)


@contextmanager
def keeping_flags(code: Builder, slot: Operand) -> Iterator[None]:
    """Around uses of `store_shared_if`, which changes rax, rcx and the flags. `slot` is the address of a free qword."""
    code.claim(RAX)
    code.claim(RCX)
    code.tags.add("retry")
    code.macro("stash_flags", slot)
    yield
    code.macro("unstash_flags", slot)
