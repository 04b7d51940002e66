"""What a copy checks before anything else. The flags hold nothing on entry."""

from collections.abc import Iterable, Mapping

from vectbin.analysis.domain.places import stack_offset
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RAX, RSP, general, inst, symbol, variable
from vectbin.codegen.regalloc import Piece
from vectbin.codegen.relocate import jump, pointer_to
from vectbin.elf.bindings import Binding
from vectbin.emit.copy import Copy, entry_label
from vectbin.ir import clone_ids
from vectbin.ir.registers import ARGUMENTS
from vectbin.policy.model import ValueRange

FALLBACK = 1
"""The number of the unchanged clone that runs if a binding fails its check."""


def check_entry(copy: Copy, slots: Mapping[Binding, int], ranges: Iterable[ValueRange]) -> None:
    """`slots` gives the exported function that is inlined for each, and that it is bound to if nothing interposes."""
    ranges = [item for item in ranges if item.function == copy.function]
    if slots or ranges:
        copy.add(copy.function, "added", Piece([inst("endbr64")]))
    for slot, function in slots.items():
        _check_binding(copy, slot, function)
    if ranges:
        _check_ranges(copy, ranges)


def _check_binding(copy: Copy, slot: Binding, function: int) -> None:
    bound, code = f".Lbound_{copy.function:x}_{slot.slot:x}_{slot.as_call:d}", Builder()
    copy.variables.append(bound)
    copy.bindings[bound] = slot
    code.put("mov", RSP + -8, RAX)
    code.add(*pointer_to(RAX, function))
    code.put("cmp", RAX, variable(bound))
    code.put("mov", RAX, RSP + -8)
    copy.add(copy.function, "added", Piece(code.insts))
    copy.add(copy.function, "barrier", Piece([jump(entry_label(clone_ids.key(copy.function, FALLBACK)), "jne")]))


def _check_ranges(copy: Copy, ranges: Iterable[ValueRange]) -> None:
    """They rest on the policy's word. A valid call takes the same path whatever its arguments are."""
    code = Builder()
    for _, index, width, low, high in ranges:
        value = general(ARGUMENTS[index]) if index < len(ARGUMENTS) else RSP + stack_offset(index)
        for bound, inside in ((high, "jbe"), (low, "jae"))[: 2 if low else 1]:
            code.put("cmp", value.at(width), bound)
            code.add(jump("1f", inside), inst("ud2"))
            code.place(symbol("1"))
    copy.add(copy.function, "added", Piece(code.insts))
