"""Vector addition, subtraction and multiplication in which no lane of an operand is trivial."""

from vectbin.codegen.inst import Operand
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.trivial import LANE_BITS

_LETTERS = {bits: letter for letter, bits in LANE_BITS.items()}
FACTOR_BITS = {"pmullw": 16, "pmulld": 32, "pmullq": 64, "pmuludq": 32, "pmuldq": 32}


def sources(code: RuleBuilder, job: LoweringJob, lane: int = 0) -> tuple[Operand, Operand]:
    """The two vector sources, in registers. With the width of a `lane`, memory that is masked off is not read."""
    inst = job.inst
    left, right = [operand for operand in inst.operands if operand.kind != "number"][-2:]
    if lane and inst.mask and right.kind == "memory":
        held, name = code.scratch(left.width), f"vpbroadcast{_LETTERS[lane]}" if inst.broadcast else f"vmovdqu{lane}"
        code.put(name, held, right, mask=inst.mask, zeroing=True)
        return left, held
    if not inst.broadcast:
        return left, code.loaded(right)
    spread = code.scratch(left.width)
    code.sse(f"pbroadcast{_LETTERS[right.width]}", spread, right)
    return left, spread


def deliver(code: RuleBuilder, job: LoweringJob, result: Operand, lane: int) -> None:
    target = job.inst.operands[0]
    if job.inst.mask:
        code.put(f"vmovdqu{lane}", target, result, mask=job.inst.mask, zeroing=job.inst.zeroing)
    elif result != target:
        code.sse("movdqa", target, result)


def add_or_subtract(code: RuleBuilder, job: LoweringJob) -> None:
    """It subtracts two numbers whose sum is `-b` or `b`. One is odd, and the other has a bit set above the lowest."""
    name = job.inst.name.removeprefix("v")
    lane, subtract = LANE_BITS[name[-1]], f"psub{name[-1]}"
    left, right = sources(code, job, lane)
    width, top = left.width, 1 << lane - 1
    into = None if job.inst.mask else job.inst.operands[0]

    def lanes(value: int) -> Operand:
        return code.lanes(value, lane, width)

    odd, rest = code.binary("por", right, lanes(1)), code.binary("pand", right, lanes(1))
    if name.startswith("padd"):
        code.update("pxor", odd, lanes(~1 ^ top))
        code.update("pxor", rest, lanes(top | 1))
    else:
        code.update("pxor", odd, lanes(top))
        code.update(subtract, rest, lanes(top | 1))
    result = code.binary(subtract, left, odd, into)
    deliver(code, job, code.update(subtract, result, rest), lane)


def multiply(code: RuleBuilder, job: LoweringJob) -> None:
    """Where either factor is 0 or 1, both become all ones, and the true product is selected afterwards."""
    name = job.inst.name.removeprefix("v")
    bits, widening = FACTOR_BITS[name], name.endswith("dq")
    letter = _LETTERS[bits]
    left, right = sources(code, job, 64 if widening else bits)

    def lanes(value: int, lane: int = bits) -> Operand:
        return code.lanes(value, lane, left.width)

    def where_small(factor: Operand, other: Operand) -> tuple[Operand, Operand]:
        """A mask of the lanes in which it is 0 or 1, and the product there."""
        small = code.binary(f"psrl{letter}", factor, 1)
        code.update(f"psub{letter}", small, lanes(1))
        code.update(f"psra{letter}", small, bits - 1)
        product = code.binary(f"psll{letter}", factor, bits - 1)
        code.update(f"psra{letter}", product, bits - 1)
        code.update("pand", product, small)
        return small, code.update("pand", product, other)

    small, simple = where_small(left, right)
    for mine, theirs in zip((small, simple), where_small(right, left), strict=True):
        code.update("por", mine, theirs)
    product = code.update(name, code.binary("por", left, small), code.binary("por", right, small))
    if widening:
        code.sse("pshufd", small, small, 0xA0)
        code.update("pand", simple, lanes(0xFFFFFFFF, 64))
    if name == "pmuldq":
        code.update("por", simple, code.update("psllq", code.binary("psrad", simple, 31), 32))
    code.update("pandn", small, product)
    into = job.inst.operands[0] if code.encoding != "legacy" and not job.inst.mask else small
    deliver(code, job, code.binary("por", small, simple, into), 64 if widening else bits)
