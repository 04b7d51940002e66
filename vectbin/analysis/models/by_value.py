"""The models of libm's rounding functions and of ctype.h's. They show an observer their argument."""

from dataclasses import dataclass
from typing import Literal

from vectbin.analysis.domain import values
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.models.external import ExternalCall, ImportModel
from vectbin.ir import registers

_XMM0 = registers.vector_parts(0)[0]


@dataclass(frozen=True)
class Rounding(ImportModel):
    """It rounds a float or a double to a whole number."""

    direction: Literal["down", "up", "zero", "away", "even", "current"]
    """`away` and `even` go to the nearest, and say where a tie goes."""
    width: int
    to_integer: bool = False
    raises_inexact: bool = False

    def apply(self, call: ExternalCall) -> int:
        shown = call.get(_XMM0).labels
        call.executor.raise_flags(call.state, call.at, shown)
        result = values.unknown(shown, 64)
        if self.to_integer:
            call.returns(result)
        else:
            call.returns(carried=shown)
            call.state.registers[_XMM0] = result.numbered((call.at, _XMM0))
        return shown


@dataclass(frozen=True)
class CharacterFunction(ImportModel):
    """It classifies or converts a character by the thread's locale."""

    converts: bool = False
    """Whether it returns what is no character as it is. Otherwise it returns zero for that, if it is defined at all."""

    def apply(self, call: ExternalCall) -> int:
        shown = call.args[0].labels
        call.returns(values.unknown(shown, 64))
        return shown


@dataclass(frozen=True)
class LocaleSlot(ImportModel):
    """It returns the address of the thread's pointer to one of ctype.h's tables."""

    slot: Root

    def apply(self, call: ExternalCall) -> int:
        call.returns(values.pointer(0, self.slot))
        return 0
