"""A frame between a function and its caller, in which stubs keep public values for one another."""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class OuterFrame:
    """The copy's entry makes it, and calls the body. Offsets count from the body's return address."""

    arguments: int
    """The bytes of stack arguments, which are copied to its bottom."""
    slots: dict[Hashable, int] = field(default_factory=dict)
    registers: dict[int, int] = field(default_factory=dict)
    """The slots that the entry fills, by the register that each gets."""
    zeroed: list[int] = field(default_factory=list)
    """The slots that the entry clears."""
    arrays: dict[int, tuple[int, int | None, int]] = field(default_factory=dict)
    """The pairs that get the ends of an array: the registers of its start and count, and an element's size."""

    @property
    def size(self) -> int:
        """With a return address, it keeps the stack aligned."""
        used = self.arguments + 8 * len(self.slots)
        return used + (8 - used) % 16

    def slot(self, key: Hashable) -> int:
        return self.slots.setdefault(key, 8 + self.arguments + 8 * len(self.slots))

    def zeroed_slots(self, key: Hashable, count: int) -> int:
        """The first of so many in a row."""
        self.zeroed += [self.slot((key, number)) for number in range(count) if (key, number) not in self.slots]
        return self.slot((key, 0))

    def of_register(self, location: int) -> int:
        return self.registers.setdefault(location, self.slot(location))
