"""The stack that a batch works in."""

from itertools import count

from vectbin.codegen import watch
from vectbin.codegen.inst import STUB_BYTES, Operand
from vectbin.passes.memory.iterations.recurrence import LANES
from vectbin.passes.memory.iterations.scalars import SCRATCH
from vectbin.passes.memory.iterations.terms import Term, Unsuitable

SLOT = 4 * LANES
_TRIES_AT = 8 * len(SCRATCH)
_WATCH_AT = _TRIES_AT + 8
_SNAPSHOT_AT = _WATCH_AT + watch.BYTES
_MAX_BYTES = 1856
"""With the red zone, it keeps within what added code may take of the stack."""


class Frame:
    """After these come the vector registers that are borrowed, and then the slots, each for a vector."""

    saved = STUB_BYTES
    """The program's values of the general scratch registers."""
    tries = (STUB_BYTES + _TRIES_AT).at(64)
    watch = STUB_BYTES + _WATCH_AT
    snapshot = STUB_BYTES + _SNAPSHOT_AT

    def __init__(self, snapshot_bytes: int, kept_bytes: int) -> None:
        self.scalar_bytes = _SNAPSHOT_AT + snapshot_bytes + -snapshot_bytes % 16
        self.kept = STUB_BYTES + self.scalar_bytes
        self.size = self._slots_at = self.scalar_bytes + kept_bytes
        self._slots: dict[Term | int, int] = {}

    def slot(self, owner: Term | int) -> Operand:
        """Raises Unsuitable."""
        if owner not in self._slots:
            taken = set(self._slots.values())
            self._slots[owner] = next(at for at in count(self._slots_at, SLOT) if at not in taken)
            self.size = max(self.size, self._slots[owner] + SLOT)
            if self.size > _MAX_BYTES:
                raise Unsuitable
        return STUB_BYTES + self._slots[owner]

    def release(self, owner: Term) -> None:
        self._slots.pop(owner, None)
