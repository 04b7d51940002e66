"""A region's code under construction, with the region's own stack slots, borrowed registers and saved flags."""

from collections.abc import Iterator
from contextlib import contextmanager

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RSP, Inst, Operand, general, symbol
from vectbin.codegen.linearized import RegionStep, Text
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import borrow_order
from vectbin.codegen.relocate import CONDITIONS
from vectbin.codegen.tags import Role
from vectbin.ir import registers
from vectbin.passes.linearize import area

_KEPT_FLAGS = (registers.CARRY, registers.OVERFLOW, registers.ZERO, registers.SIGN)
_OPPOSITES = {f"j{condition}": f"j{CONDITIONS[code ^ 1]}" for code, condition in enumerate(CONDITIONS)}


class RegionBuilder(Builder):
    """Its code is no stub: it jumps between blocks, so its registers are real, and `RSP` is the lowered pointer."""

    def __init__(self, prefix: str, reads_parity: bool) -> None:
        super().__init__()
        self.stretches: list[list[RegionStep]] = [[]]
        self.rare: list[RegionStep] = []
        """Code that seldom runs, to go after all the rest."""
        self.origin = 0
        self.touched: set[int] = set()
        """The qwords of the area that have to be wiped."""
        self.lent: dict[Operand, Operand | None] = {}
        """Where the value of each borrowed register is, if it has one."""
        self.prefix, self._labels, self._reads_parity = prefix, 0, reads_parity

    def add(self, *insts: Inst, role: Role = "added") -> None:
        steps = self.stretches[-1]
        last = steps[-1] if steps else None
        if isinstance(last, Text) and (last.origin, last.role) == (self.origin, role):
            last.insts.extend(insts)
        elif insts:
            steps.append(Text(self.origin, list(insts), role))

    def jump(self, condition: str, label: Operand, role: Role) -> None:
        self.add(Inst(f"j{condition}", (label,)), role=role)

    def step(self, step: RegionStep) -> None:
        self.stretches[-1].append(step)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is added meanwhile goes out of line. It must start with a label and end with a jump."""
        self.stretches.append(self.rare)
        yield
        self.stretches.pop()

    def label(self) -> Operand:
        self._labels += 1
        return symbol(f"{self.prefix}_{self._labels}")

    def slot(self, offset: int, size: int = 8) -> Operand:
        """Memory in the area."""
        return self.address(offset, size).at(8 * size)

    def address(self, offset: int, size: int = 8) -> Operand:
        self.touched.update(range(offset & -8, offset + size, 8))
        return RSP + offset

    @property
    def predicate(self) -> Operand:
        return self.slot(area.PREDICATE)

    def predicate_if(self, condition: str, into: Operand) -> None:
        """The predicate if the condition holds, and else zero. No flag changes."""
        self.put("mov", into.at(32), 0)
        self.put(f"cmov{condition}", into, self.predicate)

    @property
    def borrowed(self) -> int:
        return sum(register.locations for register in self.lent)

    @contextmanager
    def borrow(self, busy: int, avoid: int = 0) -> Iterator[Operand]:
        """A general register outside `avoid`. If all are `busy`, one is set aside meanwhile. No flag changes."""
        avoid |= self.borrowed
        register = general(borrow_order(~busy & ~avoid, avoid)[0])
        home = self.lent[register] = (
            self.slot(area.BORROWED + 8 * len(self.lent)) if busy & register.locations else None
        )
        if home:
            self.put("mov", home, register)
        yield register
        del self.lent[register]
        if home:
            self.put("mov", register, home)

    @contextmanager
    def on_stack(self, space: area.Area, offset: int, size: int, busy: int) -> Iterator[Operand]:
        """The address of bytes in the area, or in the program's stack above it. No flag changes."""
        if offset < space.size:
            yield self.address(offset, size)
            return
        pointer, offset = space.locate(offset)
        if pointer is None:
            yield RSP + offset
            return
        with self.borrow(busy) as base:
            self.put("mov", base, RSP + pointer)
            yield base + offset

    def save_flags(self, live: int) -> None:
        if live >> registers.SIGN & 1 and self._reads_parity:
            raise Refusal(Reason.PARITY)
        if live & registers.FLAGS:
            self.macro("save_flags", self.address(area.FLAGS), *_groups(live))

    def restore_flags(self, live: int, busy: int) -> None:
        if live & registers.FLAGS:
            with self.borrow(busy) as spare:
                self.macro("restore_flags", RSP + area.FLAGS, *_groups(live), spare.at(32), spare.at(8))

    @contextmanager
    def keeping_flags(self, live: int, busy: int) -> Iterator[None]:
        self.save_flags(live)
        yield
        self.restore_flags(live, busy)

    def drop_idle_jumps(self) -> None:
        """Those to the next stretch. A public branch over a jump becomes one branch."""
        following: list[tuple[Operand, ...]] = []
        """The labels of what comes after a stretch."""
        for stretch in reversed(self.stretches):
            first, branch, last = stretch[0], stretch[max(len(stretch) - 2, 0)], stretch[-1]
            if isinstance(last, Text) and last.insts[-1].name == "jmp":
                if last.insts[-1].operands in following:
                    last.insts.pop()
                elif len(last.insts) == 1 and isinstance(branch, Text) and branch.role == "original":
                    name, operands, *_ = branch.insts[-1]
                    if name in _OPPOSITES and operands in following:
                        branch.insts[-1] = last.insts[0]._replace(name=_OPPOSITES[name])
                        stretch.pop()
            label = [first.insts[0].operands] if isinstance(first, Text) else []
            is_empty = len(stretch) == 1 and isinstance(first, Text) and len(first.insts) == 1
            following = [*label, *following * is_empty]


def _groups(live: int) -> list[int]:
    return [live >> flag & 1 for flag in _KEPT_FLAGS]
