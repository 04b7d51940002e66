"""Keep interposition working for a copy that has exported functions inlined in it.

The copy starts by checking that the loader bound each of them to this file's own. If not, an unchanged copy runs.
"""

from collections.abc import Mapping

from vectbin.codegen.stub import pointer_to
from vectbin.elf.bindings import Binding
from vectbin.emit.copy import Copy, entry_label
from vectbin.emit.marks import Mark, Role
from vectbin.ir import clone_ids
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Operation


def unchanged(function: Function) -> Function:
    """The function under another address, so that it can be laid out beside its hardened copy."""
    jump = clone_ids.rekeyed(Operation(function.address, b"\xeb\0"), 1)
    jump.target = function.address
    first = Block(jump.address, [jump], Ending.LOCAL, (function.address,))
    return Function(first.address, function.name, {first.address: first, **function.blocks})


def check_bindings(copy: Copy, slots: Mapping[Binding, int]) -> None:
    """`slots` gives the function that each slot is bound to if nothing interposes."""
    lines: list[str] = []
    marks: list[Mark] = []

    def add(role: Role, *code: str) -> None:
        marks.append(Mark(f"bound_{copy.function:x}_{len(marks)}", copy.function, role, copy.function))
        lines.extend([f"{marks[-1].label}:", *code])

    add("added", "endbr64")
    for slot, function in slots.items():
        variable = f".Lbound_{copy.function:x}_{slot.slot:x}_{slot.as_call:d}"
        copy.variables.append(variable)
        copy.bindings[variable] = slot
        compare = [*pointer_to("rax", function), f"cmp rax, [rip+{variable}]"]
        add("added", "mov [rsp-8], rax", *compare, "mov rax, [rsp-8]")
        add("barrier", f"jne {entry_label(clone_ids.key(copy.function, 1))}")
    start = copy.lines.index(f"{copy.label}:") + 1
    copy.lines[start:start] = lines
    copy.marks[:0] = marks
