"""The forms that registers and stack slots hold."""

from dataclasses import dataclass, field

from vectbin.analysis.domain.roots import FRAME
from vectbin.analysis.domain.strict_memory import is_off_stack
from vectbin.analysis.domain.values import Value
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.words import Slot
from vectbin.passes.memory.vectorize.xor_forms import Form


def slot_at(address: Value) -> Slot | None:
    return address.slot


@dataclass
class HeldForms:
    """What is where, at one point."""

    registers: dict[int, Form]
    slots: dict[Slot, Form | None] = field(default_factory=dict)
    """None for a byte that has changed in an unknown way."""
    intact: bool = True
    """Whether the other bytes are as they were when the tree started."""

    def read(self, start: Slot, size: int) -> Form | None:
        known = [self.slots.get((start[0], start[1] + byte)) for byte in range(size)]
        parts = [xor_forms.shifted(part, 8 * byte) for byte, part in enumerate(known) if part is not None]
        return xor_forms.xor(*parts) if len(parts) == size else None

    def write(self, start: Slot, size: int, form: Form | None) -> None:
        for byte in range(size):
            self.slots[start[0], start[1] + byte] = None if form is None else xor_forms.shifted(form, -8 * byte, 8)

    def is_as_entered(self, start: Slot, size: int) -> bool:
        changed = any((start[0], start[1] + byte) in self.slots for byte in range(size))
        return self.intact and start[0] == FRAME and not changed

    def store(self, address: Value, size: int, form: Form | None, exposed: bool) -> None:
        """The stack is `exposed` once an address in it has been taken. Slots with different roots may overlap."""
        slot, parts = slot_at(address), address.parts
        if slot and all(root == slot[0] for root, _ in self.slots):
            self.write(slot, size, form)
            self.intact &= slot[0] == FRAME
        elif not parts or any(part[0].is_local or (exposed and not is_off_stack(*part)) for part in parts):
            self.forget()

    def forget(self) -> None:
        self.slots, self.intact = {}, False
