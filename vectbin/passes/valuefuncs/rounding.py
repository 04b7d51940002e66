"""The code for `floor`, `rint`, `lround` and their kin.

It rounds the bits in general registers. The exception flags come from one or two floating-point instructions that
always run, so a trap that is enabled is taken as in glibc. None of those sets `errno`.
"""

from typing import NamedTuple

from vectbin.analysis.models.by_value import Rounding
from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import literal
from vectbin.codegen.inst import PREDICATE, RAX, STUB_BYTES, Operand, xmm
from vectbin.codegen.regalloc import wipe


class _Format(NamedTuple):
    suffix: str
    move: str
    digits: int
    """The bits of the stored mantissa."""
    bias: int


_FORMATS = {32: _Format("ss", "movd", 23, 127), 64: _Format("sd", "movq", 52, 1023)}
_MODES = {"even": 0, "away": 0, "down": 1, "up": 2, "zero": 3}
"""As MXCSR numbers them."""
_MODE_SHIFT = 13


def write_rounding(code: Builder, model: Rounding) -> None:
    """From xmm0, into xmm0 or rax."""
    form, value = _FORMATS[model.width], code.general("value")
    code.put(form.move, value.at(model.width), xmm(0))
    with code.when(predicated=True):
        code.put("and", value, PREDICATE)
    converts = model.to_integer and model.direction == "current"
    if not converts:
        _round(code, model, value)
    code.put(form.move, xmm(0), value.at(model.width))
    if model.to_integer:  # it is invalid for a NaN, and out of range
        code.put(f"cvt{'' if converts else 't'}{form.suffix}2si", RAX, xmm(0))
    else:  # only a signalling NaN changes, and is invalid
        code.put(f"mul{form.suffix}", xmm(0), literal(form.bias << form.digits, model.width // 8).at(model.width))


def _round(code: Builder, model: Rounding, value: Operand) -> None:
    form, top = _FORMATS[model.width], model.width - 1
    sign, fraction, unit, limit, mode, spare = map(code.general, ("sign", "fraction", "unit", "limit", "mode", "spare"))
    code.macro("round_take_sign", value, sign, top)
    if model.direction in ("down", "up", "current"):  # the others make zero of a denormal number anyway
        code.stack = 8
        code.put("stmxcsr", STUB_BYTES)
        code.put("mov", mode.at(32), STUB_BYTES.at(32))
        code.add(*wipe(STUB_BYTES, 8))
        code.macro("round_flush", value, mode, form.digits, spare)
    if model.direction == "current":
        code.put("shr", mode, _MODE_SHIFT)
        code.put("and", mode, 3)
    else:
        code.put("mov", mode, _MODES[model.direction])
    code.macro("round_split", value, fraction, unit, limit, form.digits, form.bias, spare)
    if model.direction in ("even", "current"):
        code.macro("round_ties_to_even", limit, value, unit, spare)
    code.macro("round_join", value, sign, fraction, unit, limit, mode, top, spare)
    if model.raises_inexact:
        code.macro("round_inexact", fraction, fraction.at(32))
