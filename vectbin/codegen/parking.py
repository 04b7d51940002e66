"""The program's registers that wait in vector registers, their keepers, while stubs use them as scratch."""

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from vectbin.codegen.inst import Inst, Operand, inst
from vectbin.ir import registers

LOOKAHEAD = 32
"""The points of a block over which the next use of a register is looked for."""


class _Parked(NamedTuple):
    keeper: int
    way_back: Inst


class Parking:
    """It is empty between blocks."""

    def __init__(self) -> None:
        self.ahead: Sequence[int] = ()
        """The locations that the program touches after the current point, and after each of the next few."""
        self._parked: dict[Operand, _Parked] = {}
        self._soiled: dict[int, int] = {}
        """The spare registers that stubs have written since the program did, with the widest write to each."""

    @property
    def locations(self) -> int:
        """Those of the parked registers."""
        return sum(register.locations for register in self._parked)

    @property
    def keepers(self) -> set[int]:
        return {parked.keeper for parked in self._parked.values()}

    def next_use(self, locations: int) -> int:
        """For how many points the program can do without them."""
        return next((n for n, touched in enumerate(self.ahead) if touched & locations), LOOKAHEAD)

    def spare_keeper(self, register: Operand, spare: int, busy: Container[int]) -> Operand | None:
        """If possible, one that the program needs no sooner than the register."""
        keepers = [x for x in _registers_within(spare) if x.number not in busy]
        if not keepers:
            return None
        wanted = self.next_use(register.locations)
        keeper = next((x for x in keepers if self.next_use(overwritten(x.number, 128)) >= wanted), keepers[0])
        self.soil([keeper])
        return keeper

    def park(self, register: Operand, keeper: Operand) -> Inst:
        """A general register goes by an SSE instruction if the `keeper` is only 128 bits wide."""
        move = "vmovdqa64" if register.kind == "vector" else "movq" if keeper.width == 128 else "vmovq"
        keeper = keeper.at(max(register.width, 128))
        self._parked[register] = _Parked(keeper.number, inst(move, register, keeper))
        return inst(move, keeper, register)

    def give_back(self, needed: int) -> list[Inst]:
        """Bring back the registers that are among these locations, or are kept in them."""
        due = [x for x, (keeper, _) in self._parked.items() if needed & (x.locations | overwritten(keeper, 128))]
        return [self._parked.pop(register).way_back for register in due]

    def soil(self, spare: Iterable[Operand]) -> None:
        self._soiled |= {x.number: max(x.width, self._soiled.get(x.number, 0)) for x in spare}

    def leave_point(self, touched: int, is_last: bool) -> list[Inst]:
        """Give back what the program touches next. After the last point give back the rest too, and wipe."""
        self._soiled = {n: width for n, width in self._soiled.items() if not touched & overwritten(n, 128)}
        if not is_last:
            return self.give_back(touched)
        soiled, self._soiled = sorted(self._soiled.items()), {}
        return [*self.give_back(registers.EVERYTHING), *(zero(Operand("vector", width, n)) for n, width in soiled)]


def overwritten(vector: int, width: int) -> int:
    """The locations that an instruction changes. Only those of SSE, taken as 128 bits wide, leave the rest alone."""
    return registers.vector_bits(vector, 2 if width == 128 else 3)


def zero(register: Operand) -> Inst:
    if register.kind == "mask":
        return inst("kxorw", *[register] * 3)
    if register.number < 16 and register.width == 128:
        return inst("pxor", register, register)
    return inst("vpxor" if register.number < 16 else "vpxord", *[register.xmm] * 3)


@lru_cache(maxsize=1024)
def _registers_within(spare: int) -> list[Operand]:
    """Each is 128 bits wide if only an SSE instruction may write it."""
    widths = {n: 128 if overwritten(n, 512) & ~spare and n < 16 else 512 for n in reversed(range(32))}
    return [Operand("vector", width, n) for n, width in widths.items() if not overwritten(n, width) & ~spare]
