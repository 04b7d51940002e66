"""Flags as values in registers, by instructions that are on every DOIT list and meet no trivial operand."""

from iced_x86 import RflagsBits

from vectbin.codegen.inst import Operand, memory
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import RuleBuilder

CF, OF, ZF, SF, PF, AF = (int(getattr(RflagsBits, name)) for name in ("CF", "OF", "ZF", "SF", "PF", "AF"))
OF_RESULT = ZF | SF | PF
_SETTERS = {CF: "setb", OF: "seto", ZF: "sete", SF: "sets", PF: "setp"}
_LOWEST = -(1 << 31)

HeldFlags = dict[int, Operand]
"""For some flags, a 32-bit register that is 0 or 1."""


def condition(code: RuleBuilder, setter: str) -> Operand:
    value = code.number(0)
    code.put(setter, value.at(8))
    return value


def bit(code: RuleBuilder, source: Operand, position: int) -> Operand:
    code.put("bt", source.at(max(source.width, 32)), position)
    return condition(code, "setb")


def differ(code: RuleBuilder, left: Operand, right: Operand) -> Operand:
    code.put("cmp", left, right)
    return condition(code, "setne")


def capture(code: RuleBuilder, flags: int) -> HeldFlags:
    return {flag: condition(code, setter) for flag, setter in _SETTERS.items() if flags & flag}


def of_result(code: RuleBuilder, result: Operand, wanted: int, others: HeldFlags | None = None) -> None:
    """Set the flags as `test` would, save for `others`."""
    others = {flag: value for flag, value in (others or {}).items() if flag & wanted}
    if rest := wanted & ~sum(others):
        code.put("test", result, result)
    if others:
        restore(code, capture(code, rest) | others)


def restore(code: RuleBuilder, held: HeldFlags) -> None:
    """Set these flags, as arithmetic would leave them: a zero result is not negative, and has even parity."""
    flags = sum(held)
    if flags == CF:
        code.put("bt", held[CF], 0)
    elif flags == ZF:
        code.put("cmp", held[ZF], 1)
    elif flags & CF and flags & OF and not flags & OF_RESULT:
        left, right = _choice(code, held[OF], _LOWEST, 1), _choice(code, held[OF], _LOWEST, 1)
        _choose(code, left, held[CF], code.constant(0, 32))
        code.put("cmove", right, code.constant(1, 32))
        code.put("cmp", left, right)
    elif flags:
        _restore_several(code, held)


def _restore_several(code: RuleBuilder, held: HeldFlags) -> None:
    result = _result(code, held)
    if OF not in held:
        code.put("lea", result, memory(result, 1))
        if CF in held:
            code.put("bt", held[CF], 0)
        code.put("dec", result)
    elif CF not in held:
        # result = left - right - 1, which overflows if right is the extreme of the other sign.
        extreme = code.number(~_LOWEST)
        code.put("test", result, result)
        code.put("cmovs", extreme, code.constant(_LOWEST, 32))
        right = code.number(-1)
        _choose(code, right, held[OF], extreme)
        code.put("lea", result, memory(result, 1, scaled=right))
        code.put("stc")
        code.put("sbb", result, right)
    elif code.allows("rol"):
        top = _choice(code, held[OF], 0x40, 0)
        _choose(code, top, held[CF], _choice(code, held[OF], 0x80, 0xC0))
        code.put("test", result, result)
        code.put("rol", top.at(8), 1)  # it sets only the carry and overflow flags
    else:
        raise Refusal(Reason.ALL_FLAGS)


def _result(code: RuleBuilder, held: HeldFlags) -> Operand:
    """A number with this parity and sign, or zero."""
    result = code.number(1)
    if PF in held:
        _choose(code, result, held[PF], code.constant(3, 32))
    if SF in held:
        inverse = code.copy(result)
        code.put("not", inverse)
        _choose(code, result, held[SF], inverse)
    if ZF in held:
        _choose(code, result, held[ZF], code.constant(0, 32))
    return result


def _choice(code: RuleBuilder, flag: Operand, yes: int, no: int) -> Operand:
    value = code.number(no)
    _choose(code, value, flag, code.constant(yes, 32))
    return value


def _choose(code: RuleBuilder, value: Operand, flag: Operand, other: Operand) -> None:
    code.put("test", flag, flag)
    code.put("cmovne", value, other)
