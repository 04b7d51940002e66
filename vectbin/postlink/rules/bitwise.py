"""Bitwise instructions and shifts that never meet a trivial operand."""

from vectbin.codegen.inst import RCX, Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.semantics import signed
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import flags
from vectbin.postlink.rules.flags import CF, OF


def logic(code: RuleBuilder, job: LoweringJob) -> None:
    name, (result, other) = job.inst[:2]
    width = result.width
    if other.kind == "number":
        other = other._replace(number=signed(other.number, width))
        overridden = [at for at in range(width) if (other.number >> at & 1) == (name == "or")]
        if name != "xor" and len(overridden) > 1:
            code.put("bts", result.at(64), overridden[0])
            code.put("btr", result.at(64), overridden[1])
            code.put(name, result, other)
            return
    is_secret = job.secret[1] and other.kind != "number"
    if width == 64:
        _split(code, name, result, other, is_secret, job.spare)
    else:
        _extended(code, name, result, other, is_secret)
    flags.of_result(code, result, job.wanted)


def _extended(code: RuleBuilder, name: str, result: Operand, other: Operand, is_secret: bool) -> None:
    """In a wider register, whose upper bits are made a mix of zeros and ones."""
    narrow = result.width < 32
    wide = 32 if narrow else 64
    bias: Operand | int = 2 << result.width if narrow else code.constant(2 << 32, 64)
    right = other if other.kind == "number" else code.copy(other).at(wide)
    if is_secret:
        code.put("sub", right, bias)
    left = (code.copy(result) if narrow else result).at(wide)
    if not narrow:
        code.put("mov", result, result)
    code.put("sub", left, bias)
    code.put(name, left, right)
    if narrow or not (name == "xor" and is_secret):
        code.put("mov", result, left.at(result.width))


def _split(
    code: RuleBuilder, name: str, result: Operand, other: Operand, is_secret: bool, spare: frozenset[int]
) -> None:
    """The low bytes go to registers of their own, and a byte that mixes zeros and ones takes their place."""
    spare = spare if other.kind == "general" else frozenset()
    right = code.copy(other, spare=spare) if other.kind == "memory" or other == result else other
    low = _low_byte(code, result)
    if is_secret:
        code.put(name, low, _low_byte(code, right))
        right = right if right != other else code.copy(other, spare=spare)
        code.put("mov", right.at(8), 1)
    else:
        code.put(name, low, right)
    code.put("mov", result.at(8), 1)
    code.put(name, result, right)
    code.put("mov", result.at(8), low.at(8))


def _low_byte(code: RuleBuilder, source: Operand) -> Operand:
    low = code.number(0x100).at(64)
    code.put("mov", low.at(8), source.at(8))
    return low


def andn(code: RuleBuilder, job: LoweringJob) -> None:
    result, inverted, other = job.inst.operands
    value = code.copy(inverted)
    code.put("not", value)
    code.do("and", value, other, wanted=job.wanted)
    code.put("mov", result, value)


def shift(code: RuleBuilder, job: LoweringJob) -> None:
    name, operands = job.inst[:2]
    value, count = operands[-2:]
    if count.kind != "number":
        _variable_shift(code, job)
        return
    width, amount = value.width, count.number & _count_mask(value)
    if not amount:
        code.put("mov", value, value)
        return
    held: flags.HeldFlags = {}
    if amount == 1 and job.wanted & (CF | OF):
        held[CF] = flags.bit(code, value, width - 1 if name == "shl" else 0)
        if job.wanted & OF and name != "sar":
            top = flags.bit(code, value, width - 1 - (name == "shl"))
            held[OF] = flags.differ(code, top, held[CF]) if name == "shl" else top
    _disturb(code, name, value, amount - 1 or 1)
    code.put(name, value, amount)
    if held:
        flags.of_result(code, value, job.wanted, held)


def _disturb(code: RuleBuilder, name: str, value: Operand, lost: int) -> None:
    """Make a value non-trivial by changing only bits that are shifted out first, at most `lost` of them."""
    whole = value.at(64)
    if name == "shl":
        code.put("bts", whole, value.width - 1)
    elif lost >= 8 and value.width > 8:
        code.put("mov", value.at(8), 1)
    elif name == "shr":
        code.put("bts", whole, 0)
    else:  # the lowest bit becomes the opposite of the sign
        code.put("btr", whole, 0)
        code.put("bt", whole, value.width - 1)
        code.put("sbb", value, -1)


def _variable_shift(code: RuleBuilder, job: LoweringJob) -> None:
    """A count of zero becomes one, and the old value is selected afterwards."""
    name, operands = job.inst[:2]
    if job.wanted:
        raise Refusal(Reason.FLAGS_AFTER_SHIFT)
    result, source, count = operands[0], code.loaded(operands[-2]), operands[-1].at(32)
    value, mask, wide = code.copy(source), _count_mask(source), max(source.width, 32)
    _disturb(code, name[:3], value, 1)
    saved = code.copy(count.at(64))
    if job.secret[1]:
        code.put("test", count.at(8), mask)
        code.put("cmove", saved.at(32) if name.endswith("x") else count, code.constant(1, 32))
    if name.endswith("x"):
        code.put(name, value, value, saved.at(wide))
    else:
        code.put(name, value, RCX.at(8))
        code.put("mov", RCX, saved)
    code.put("test", count.at(8), mask)
    code.put("cmove", value.at(wide), source.at(wide))
    code.put("mov", result, value)


def _count_mask(value: Operand) -> int:
    return 63 if value.width == 64 else 31
