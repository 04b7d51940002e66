"""Write a stub in terms of named scratch registers, and let the writing show which it needs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from vectbin.codegen.stub import ANY_GENERAL, Assignment, Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.ir import registers


@dataclass(frozen=True)
class Roles:
    assigned: Assignment
    _virtuals: dict[tuple[Bank, str], Virtual] = field(default_factory=dict)
    _labels: Iterator[int] = field(default_factory=itertools.count)

    def label(self) -> str:
        return f"{self.assigned.label}_at_{next(self._labels)}"

    def virtual(self, name: str, bank: Bank = Bank.VECTOR, allowed: int = ANY_GENERAL) -> Virtual:
        return self._virtuals.setdefault((bank, name), Virtual(bank, allowed))

    def vector(self, name: str) -> int:
        return self.assigned[self.virtual(name)]

    def vectors(self, *names: str) -> str:
        """As a macro's arguments."""
        return ", ".join(str(self.vector(name)) for name in names)

    def mask(self, name: str) -> int:
        return self.assigned[self.virtual(name, Bank.MASK)]

    def general(self, name: str) -> str:
        return self.assigned.name(self.virtual(name, Bank.GENERAL))

    def counter(self) -> str:
        """Claim rcx. The stub must have read the program's own by the time it writes to it."""
        return self.assigned.name(self.virtual("rcx", Bank.GENERAL, 1 << registers.RCX), 32)

    def repeat(
        self, count: int, unrolled: int, body: Callable[[int], list[str]], steps: Mapping[str, int]
    ) -> list[str]:
        """`body` for each of `count` items. If they are many, it loops over `unrolled` of them at a time.

        `steps` has the registers that point to the items, with the size of one. `body` gets an item's distance from
        them, in items. What follows the last item is then at `left_over(count, unrolled)`.
        """
        left, lines = left_over(count, unrolled), []
        if left < count:
            top = self.label()
            lines += [f"mov {self.counter()}, {count // unrolled}", f"{top}:"]
            lines += [line for number in range(unrolled) for line in body(number)]
            lines += [f"lea {pointer}, [{pointer}+{step * unrolled}]" for pointer, step in steps.items()]
            lines.append(f"count_down {top}")
        return lines + [line for number in range(left) for line in body(number)]


def left_over(count: int, unrolled: int) -> int:
    """The items that `Roles.repeat` does outside its loop."""
    return count % unrolled if count > 2 * unrolled else count


def make_stub(write: Callable[[Roles], list[str]], live: int, reads: int, tags: Iterable[Tag] = ()) -> Stub:
    """`reads` holds the program's registers that the stub uses."""
    virtuals: dict[tuple[Bank, str], Virtual] = {}
    used = _Recorder()
    write(Roles(Assignment(used, 0, "", predicate="rsp"), virtuals))
    return Stub(
        lambda assigned: write(Roles(assigned, virtuals)), tuple(used), ~live & ~reads, reads, tags=frozenset(tags)
    )


class _Recorder(dict[Virtual, int]):
    def __missing__(self, key: Virtual) -> int:
        self[key] = 1
        return 1
