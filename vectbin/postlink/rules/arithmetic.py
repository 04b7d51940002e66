"""Addition, subtraction and multiplication that never meet a trivial operand."""

from vectbin.codegen.inst import RAX, RDX, Operand
from vectbin.ir.semantics import signed
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import flags
from vectbin.postlink.rules.flags import CF, OF


def add(code: RuleBuilder, job: LoweringJob) -> None:
    """Only the right operand of a subtraction can be trivial, so this subtracts `~b + 1`."""
    total, addend = job.inst.operands
    width = total.width
    value = signed(addend.number, width)
    if addend.kind == "number" and value not in (0, -(1 << min(width, 32) - 1)):
        code.put("sub", total, -value)
    else:
        inverse = code.copy(addend, width, job.spare)
        code.put("not", inverse)
        _subtract_successor(code, total, inverse)
    # The borrow is the opposite of the carry.
    if job.wanted & CF and code.allows("cmc"):
        code.put("cmc")
    elif job.wanted & CF:
        flags.restore(code, flags.capture(code, job.wanted & ~CF) | {CF: flags.condition(code, "setae")})


def sub(code: RuleBuilder, job: LoweringJob) -> None:
    total, subtrahend = job.inst.operands
    if subtrahend.kind == "number":
        code.add(job.inst)
        return
    compared = job.wanted & (CF | OF)
    left, right = (code.copy(total), code.loaded(subtrahend)) if compared else (total, subtrahend)
    less = code.copy(right, spare=frozenset() if compared else job.spare)
    code.put("sub", less, 1)
    _subtract_successor(code, total, less)
    if compared:
        code.put("cmp", left, right)


def _subtract_successor(code: RuleBuilder, total: Operand, value: Operand) -> None:
    """`value + 1` is `(value | 1) + (value & 1)`: an odd number, and a borrow."""
    code.put("bts", value.at(max(value.width, 32)), 0)
    code.put("sbb", total, value)


def multiply(code: RuleBuilder, job: LoweringJob) -> None:
    """If the smaller factor is 0 or 1, this multiplies 2 by 2 and then selects the true product."""
    name, operands = job.inst[:2]
    if name == "mulx":
        _mulx(code, job)
    elif len(operands) == 1 and operands[0].width == 8:
        _bytes(code, job)
    elif len(operands) == 1:
        _widening(code, job)
    elif len(operands) == 3 and not job.wanted and operands[2].number not in (0, 1):
        _by_constant(code, *operands)
    else:
        product = operands[0]
        small, large = _ordered(code, code.loaded(operands[-2]), operands[-1], job.spare)
        other = code.scratch(product.width)
        _factors(code, product, other, small, large)
        code.put("imul", product, other)
        held = flags.capture(code, job.wanted)
        _select(code, product, small, large)
        flags.restore(code, held)


def _by_constant(code: RuleBuilder, product: Operand, factor: Operand, constant: Operand) -> None:
    held = code.copy(factor)
    code.put("mov", product, 2)
    code.put("cmp", held, 2)
    code.put("cmovae", product, held)
    code.put("imul", product, product, constant)
    _select(code, product, held, code.constant(constant.number, product.width))


def _widening(code: RuleBuilder, job: LoweringJob) -> None:
    name, (factor,) = job.inst[:2]
    low, high = RAX.at(factor.width), RDX.at(factor.width)
    small, large = _ordered(code, low, factor, job.spare)
    _factors(code, low, high, small, large)
    code.put(name, high)
    held = flags.capture(code, job.wanted)
    if name == "imul":
        sign = code.number(0, factor.width)
        code.put("test", large, large)
        code.put("cmovs", sign, code.constant(-1, factor.width))
        _select(code, low, small, large)
        code.put("cmove", high, sign)
    else:
        _select(code, low, small, large)
    flags.restore(code, held)


def _bytes(code: RuleBuilder, job: LoweringJob) -> None:
    """There is no `cmov` of bytes, so the factors are chosen as dwords."""
    name, (factor,) = job.inst[:2]
    small, large = _ordered(code, code.copy(RAX.at(8)).at(32), code.copy(factor).at(32), frozenset())
    first, second = code.scratch(32), code.scratch(32)
    _factors(code, first, second, small, large)
    code.put("mov", RAX.at(8), first.at(8))
    code.put(name, second.at(8))
    held = flags.capture(code, job.wanted)
    if name == "imul":
        code.put("movsx", large, large.at(8))
    _select(code, RAX.at(16), small.at(16), large.at(16))
    flags.restore(code, held)


def _mulx(code: RuleBuilder, job: LoweringJob) -> None:
    high, low, factor = job.inst.operands
    first = RDX.at(high.width)
    small, large = _ordered(code, first, factor, job.spare)
    saved = None if RDX.number in (high.number, low.number) else code.copy(RDX)
    upper, lower = code.scratch(high.width), code.scratch(high.width)
    _factors(code, first, lower, small, large)
    code.put("mulx", upper, lower, lower)
    if saved:
        code.put("mov", RDX, saved)
    _select(code, lower, small, large)
    code.put("mov", low, lower)
    code.put("mov", high, upper)


def _ordered(code: RuleBuilder, left: Operand, right: Operand, spare: frozenset[int]) -> tuple[Operand, Operand]:
    small, large = code.copy(left), code.copy(right, left.width, spare)
    code.put("cmp", small, large)
    code.put("cmova", small, large)
    code.put("cmova", large, left)
    return small, large


def _factors(code: RuleBuilder, first: Operand, second: Operand, small: Operand, large: Operand) -> None:
    code.put("mov", first, 2)
    code.put("mov", second, large)
    code.put("cmp", small, first)
    code.put("cmovb", second, first)
    code.put("cmovae", first, small)


def _select(code: RuleBuilder, product: Operand, small: Operand, large: Operand) -> None:
    code.put("cmp", small, 1)
    code.put("cmovb", product, small)
    code.put("cmove", product, large)
