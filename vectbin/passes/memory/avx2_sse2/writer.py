"""Write a stub for either instruction set: its macros, its constants and its loops."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from vectbin.codegen import locations
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stub import Bank, Stub
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.passes.memory.table_base import Base

Form = Literal["avx2", "sse2"]
"""A folder of macros. The avx2 target uses sse2's in a function that needs the upper halves of ymm8-15."""
GROUP: dict[Form, int] = {"avx2": 128, "sse2": 64}
"""The bytes of a table that one step of a sweep covers."""
_UNROLLED_GROUPS = 4


@dataclass(frozen=True)
class Writer:
    form: Form
    pool: Pool
    roles: Roles
    keeps_flags: bool

    def macro(self, name: str, *arguments: object) -> str:
        return f"{self.form}_{name} {', '.join(map(str, arguments))}".rstrip(", ")

    def move(self, name: str, target: str, source: str) -> str:
        """By the name of the SSE2 instruction, as in `apply`."""
        return f"{'v' * (self.form == 'avx2')}{name} {target}, {source}"

    def apply(self, name: str, target: str, source: object) -> str:
        return f"v{name} {target}, {target}, {source}" if self.form == "avx2" else f"{name} {target}, {source}"

    def vector(self, number: int) -> str:
        """An operand of 16 bytes."""
        return f"xmmword ptr [{self.pool.address(number.to_bytes(16, 'little'))}]"

    def general(self, role: str, width: int = 64) -> str:
        return self.roles.assigned.name(self.roles.virtual(role, Bank.GENERAL), width)

    def constants(self, unit: int) -> str:
        """What stubs/sse2/select.s calls `k`."""
        units = bytes(offset & -unit for offset in range(128))
        within = (GROUP[self.form] - unit).to_bytes(32, "little")
        return self.pool.address(units + within + bytes(32) + b"\xff" * 32)

    def locate(self, base: Base, operation: Operation) -> list[str]:
        """Set the roles `table` to the start of an instruction's reach, and `offset` to its address from there."""
        table, offset = (self.roles.virtual(role, Bank.GENERAL) for role in ("table", "offset"))
        start = base.compute(self.roles.assigned, table, offset)
        return start + locations.offset_from(operation, self.roles.assigned, *map(self.general, ("table", "offset")))

    def guard(self, span: int, outside: str) -> list[str]:
        """Go to `outside` on the real path if the role `offset` is above `span`. The stub needs the tag `guard`."""
        self.roles.counter()
        inside, real = self.roles.label(), self.roles.assigned.predicate
        lines = [self.move("movq", "xmm12", self.general("offset")), self.move("movdqa", "xmm13", self.vector(span))]
        lines += [self.apply("psubq", "xmm13", "xmm12"), self.apply("por", "xmm13", "xmm12")]  # negative <=> outside
        if real:
            lines += [self.move("movq", "xmm12", f"qword ptr [{real}]"), self.apply("pand", "xmm13", "xmm12")]
        lines += [self.apply("psrlq", "xmm13", 63), self.move("movq", "rcx", "xmm13")]
        return [*lines, f"jrcxz {inside}", f"jmp {outside}", f"{inside}:"]

    def sweep(self, extent: int, step: Callable[[str, int], str], counter: str) -> list[str]:
        """`step` gets the address and size of each group from the role `table` on. A loop counts in the role `counter`.

        Where it can, the loop ends by a comparison, from which the second scan learns how far it reaches.
        """
        table, group = self.general("table"), GROUP[self.form]
        whole = extent - extent % group
        rest = [step(f"{table}+{whole}", extent - whole)] if extent > whole else []
        if whole <= _UNROLLED_GROUPS * group:
            return [*(step(f"{table}+{at}", group) for at in range(0, whole, group)), *rest]
        top = self.roles.label()
        if self.keeps_flags:
            self.roles.counter()
            body = [step(f"{table}+rcx+{whole}", group), f"lea rcx, [rcx+{group}]"]
            return [f"mov rcx, {-whole}", f"{top}:", *body, f"jrcxz {top}_end", f"jmp {top}", f"{top}_end:", *rest]
        done = self.general(counter, 32)
        body = [step(f"{table}+{self.general(counter)}", group), f"add {done}, {group}"]
        return [f"mov {done}, 0", f"{top}:", *body, f"cmp {done}, {whole}", f"jb {top}", *rest]


def write_stub(
    form: Form, pool: Pool, write: Callable[[Writer], list[str]], live: int, reads: int, tags: Iterable[Tag] = ()
) -> Stub:
    """It may change xmm8-15, and the flags unless one is `live`."""
    return make_stub(lambda roles: write(Writer(form, pool, roles, bool(live & registers.FLAGS))), live, reads, tags)


def unit_for(size: int) -> int:
    """The least power of two that holds an element."""
    return 1 << (size - 1).bit_length()
