"""The code by which a function of a file with several variants reaches the chosen one."""

from collections.abc import Mapping
from dataclasses import replace

from vectbin.codegen.inst import old_address
from vectbin.emit.copy import Copy
from vectbin.emit.marks import Mark
from vectbin.ir.registers import RED_ZONE
from vectbin.support.cpu import TargetName

SIZE = 160
"""Every selector takes this many bytes, so that the variants can be assembled before it."""
_LOWERED = RED_ZONE + 8


def selector(function: int, copies: Mapping[TargetName, int], choice: int, keeps_flags: bool) -> Copy:
    """`copies` has the function's address in each variant, best first, and `choice` is that of the start-up's byte.

    It changes no register and nothing in the red zone, since hand-written callers pass values in both.
    """
    copy = Copy(function)

    def add(lowered: int, *lines: str, label: str = "") -> None:
        label = label or f"at_{function:x}_{len(copy.marks)}"
        copy.marks.append(Mark(label, function, "added", function, lowered))
        copy.lines += [f"{label}:", *lines]

    chosen, rising = f"byte ptr [rip+{old_address(choice)}]", list(reversed(list(copies)))
    copy.lines.append(f"{copy.label}:")
    add(0, "endbr64")
    if keeps_flags:
        add(0, f"lea rsp, [rsp-{_LOWERED}]")
        add(_LOWERED, "mov [rsp], rcx", f"movzx ecx, {chosen}")
        for target in rising:
            add(_LOWERED, f"jrcxz .L{target}_{function:x}", label=_branch(function, target))
            add(_LOWERED, "lea ecx, [rcx-1]")
        add(_LOWERED, "ud2")
        for target, address in copies.items():
            restored = ("mov rcx, [rsp]", "mov qword ptr [rsp], 0", f"lea rsp, [rsp+{_LOWERED}]")
            add(_LOWERED, f".L{target}_{function:x}:", *restored)
            add(0, f"jmp {old_address(address)}")
    else:
        for target, address in copies.items():
            add(0, f"cmp {chosen}, {rising.index(target)}")
            add(0, f"je {old_address(address)}", label=_branch(function, target))
        add(0, "ud2")
    copy.lines += [f"{copy.end_label}:", f".org {copy.label} + {SIZE}, 0xcc"]
    return copy


def seen_by(target: TargetName, mark: Mark) -> Mark:
    """A selector's mark as it is while `target` is chosen, when the branches to the other variants are barriers."""
    is_other = mark.label.startswith("to_") and mark.label != _branch(mark.origin, target)
    return replace(mark, role="barrier") if is_other else mark


def _branch(function: int, target: TargetName) -> str:
    return f"to_{target}_{function:x}"
