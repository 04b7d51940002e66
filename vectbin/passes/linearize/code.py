"""Assembly text under construction: the region's own stack slots, borrowed registers and saved flags."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from vectbin.codegen.linearized import Step, Text
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import CONDITIONS
from vectbin.ir import registers
from vectbin.ir.x86 import SIZE_NAMES
from vectbin.passes.linearize import area

# These can be encoded beside `ah` and its kin, and the first four have a low byte that can too.
_PREFERRED = (1, 0, 2, 6, 7, 8, 9, 10, 11, 3, 12, 13, 14, 15)
_KEPT_FLAGS = (registers.CARRY, registers.OVERFLOW, registers.ZERO, registers.SIGN)


def memory(address: str, size: int = 8) -> str:
    return f"{SIZE_NAMES[size]} ptr [{address}]"


def name(location: int, size: int = 8) -> str:
    return registers.general_name(location, 8 * size)


class Code:
    def __init__(self, prefix: str, reads_parity: bool) -> None:
        self.stretches: list[list[Step]] = [[]]
        self.rare: list[Step] = []
        """Code that seldom runs, to go after all the rest."""
        self.origin = 0
        self.touched: set[int] = set()
        """The qwords of the area that have to be wiped."""
        self.lent: dict[int, int] = {}
        """Where the value of each borrowed register is."""
        self.prefix, self._labels, self._reads_parity = prefix, 0, reads_parity

    def add(self, *lines: str, role: Literal["original", "added", "barrier"] = "added") -> None:
        steps = self.stretches[-1]
        last = steps[-1] if steps else None
        if isinstance(last, Text) and (last.origin, last.role) == (self.origin, role):
            steps[-1] = last._replace(lines=[*last.lines, *lines])
        elif lines:
            steps.append(Text(self.origin, lines, role))

    def step(self, step: Step) -> None:
        self.stretches[-1].append(step)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is added meanwhile goes out of line. It must start with a label and end with a jump."""
        self.stretches.append(self.rare)
        yield
        self.stretches.pop()

    def label(self) -> str:
        self._labels += 1
        return f"{self.prefix}_{self._labels}"

    def slot(self, offset: int, size: int = 8) -> str:
        """An operand in the area."""
        self.touched.update(range(offset & -8, offset + size, 8))
        return memory(f"rsp+{offset}", size)

    def fetch(self, location: int, operand: str, size: int) -> None:
        self.add(f"{'mov' if size >= 4 else 'movzx'} {name(location, max(size, 4))}, {operand}")

    @contextmanager
    def borrow(self, busy: int, avoid: int = 0) -> Iterator[int]:
        """A general register outside `avoid`. If all are `busy`, one is set aside meanwhile. No flag changes."""
        choices = [location for location in _PREFERRED if not avoid >> location & 1 and location not in self.lent]
        location = next((location for location in choices if not busy >> location & 1), choices[0])
        saved = bool(busy >> location & 1)
        self.lent[location] = offset = area.BORROWED + 8 * len(self.lent) if saved else -1
        if saved:
            self.add(f"mov {self.slot(offset)}, {name(location)}")
        yield location
        del self.lent[location]
        if saved:
            self.add(f"mov {name(location)}, {self.slot(offset)}")

    def can_lend(self, location: int) -> bool:
        return location in _PREFERRED and location not in self.lent

    def save_flags(self, live: int) -> None:
        if live >> registers.SIGN & 1 and self._reads_parity:
            raise Refusal(Reason.PARITY)
        if live & registers.FLAGS:
            self.slot(area.FLAGS)
            self.add(f"save_flags rsp+{area.FLAGS}, {_groups(live)}")

    def restore_flags(self, live: int, busy: int) -> None:
        if live & registers.FLAGS:
            with self.borrow(busy) as spare:
                self.add(f"restore_flags rsp+{area.FLAGS}, {_groups(live)}, {name(spare, 4)}, {name(spare, 1)}")

    @contextmanager
    def keeping_flags(self, live: int, busy: int) -> Iterator[None]:
        self.save_flags(live)
        yield
        self.restore_flags(live, busy)


def _groups(live: int) -> str:
    return ", ".join(str(live >> flag & 1) for flag in _KEPT_FLAGS)


def drop_idle_jumps(code: Code) -> None:
    following: list[str] = []
    """The labels of what comes after a stretch."""
    for stretch in reversed(code.stretches):
        first, last = stretch[0], stretch[-1]
        if isinstance(last, Text) and last.lines[-1] in (f"jmp {label}" for label in following):
            stretch[-1] = last._replace(lines=last.lines[:-1])
        elif isinstance(last, Text) and len(stretch) > 1 and len(last.lines) == 1:
            stretch[-2:] = _inverted(stretch[-2], last, following)
        label = first.lines[:1] if isinstance(first, Text) else []
        is_empty = len(stretch) == 1 and isinstance(stretch[0], Text) and list(stretch[0].lines) == list(label)
        following = [*(line[:-1] for line in label), *following * is_empty]


def _inverted(branch: Step, jump: Text, following: list[str]) -> list[Step]:
    """A public branch over a jump becomes one branch."""
    if not isinstance(branch, Text) or branch.role != "original" or not jump.lines[0].startswith("jmp "):
        return [branch, jump]
    for code, condition in enumerate(CONDITIONS):
        if branch.lines[-1] in (f"j{condition} {label}" for label in following):
            return [branch._replace(lines=[*branch.lines[:-1], f"j{CONDITIONS[code ^ 1]} {jump.lines[0][4:]}"])]
    return [branch, jump]
