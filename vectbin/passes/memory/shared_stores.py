"""Stores to bytes that are writable but not owned: a compare-and-swap of each element, the same on every target."""

from vectbin.codegen.builder import Roles
from vectbin.codegen.stub import Bank
from vectbin.ir import registers
from vectbin.passes.memory.store_site import Store

METHOD = "compare-and-swap of each element in place, which is far slower than a sweep of --owned bytes"
BYTES = 24
"""Of memory for a sweep: the value, room to read past it, and the flags."""
_FLAGS = 16


def sweep(roles: Roles, store: Store, locate: list[str], at: str) -> list[str]:
    """`at` is the value's address, and `locate` sets the roles `table` and `offset`. Tag the stub `retry`."""
    table, offset, index, real = map(roles.general, ("table", "offset", "index", "real"))
    top, predicate = roles.label(), roles.assigned.predicate
    lines = [f"mov {index}, 0", f"{top}:", f"mov {real}, {f'[{predicate}]' if predicate else 1}", "mov ecx, 0"]
    lines += [
        f"cmp {index}, {offset}",
        f"cmovne {real}, rcx",
        store_if(roles, f"{table}+{index}", store.size, at, real),
    ]
    lines += [f"add {index}, {store.reach.step}", f"cmp {index}, {store.reach.span}", f"jbe {top}"]
    return [*locate, *keeping_flags(lines, f"{at}+{_FLAGS}"), f"mov qword ptr [{at}], 0"]


def store_if(roles: Roles, address: str, size: int, new: str, real: str) -> str:
    """It changes rax, rcx and the flags."""
    roles.counter()
    roles.assigned.name(roles.virtual("rax", Bank.GENERAL, 1 << registers.RAX))
    return f"store_shared_if {address}, {size}, {new}, {real}"


def keeping_flags(lines: list[str], slot: str) -> list[str]:
    """Around lines that use `store_if`. `slot` is the address of a free qword."""
    return [f"stash_flags {slot}", *lines, f"unstash_flags {slot}"]
