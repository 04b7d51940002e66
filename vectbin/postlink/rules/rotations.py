"""Rotations, double shifts and byte swaps, which the DOIT list of 2022 lacks."""

from vectbin.codegen.inst import Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import flags
from vectbin.postlink.rules.bits import stripes
from vectbin.postlink.rules.flags import CF, OF


def rotate(code: RuleBuilder, job: LoweringJob) -> None:
    name, operands = job.inst[:2]
    value, count = operands[0], operands[-1]
    width = value.width
    if count.kind != "number":
        if job.wanted:
            raise Refusal(Reason.FLAGS_AFTER_ROTATION)
        _by_register(code, name, value, count)
        return
    if name == "rorx" and value != operands[1]:
        code.put("mov", value, operands[1])
    left = (count.number if name == "rol" else -count.number) % width
    if not left:
        code.put("mov", value, value)
    elif width == 32 and job.crowded and not code.channels.comp_simp:
        if value.number not in job.narrow and value == operands[-2]:
            code.put("mov", value, value)
        # The product holds the value twice, side by side. It is slower than two shifts, but needs no register.
        code.put("imul", value.at(64), code.constant((1 << 32) + 1 << left, 64))
        code.put("shr", value.at(64), 32)
    else:
        wrapped = code.copy(value)
        code.do("shl", value, left)
        code.do("shr", wrapped, width - left)
        code.do("or", value, wrapped)
    if job.wanted:
        held = {CF: flags.bit(code, value, 0 if name == "rol" else width - 1)}
        if job.wanted & OF:
            held[OF] = flags.differ(code, held[CF], flags.bit(code, value, width - 1 - (name != "rol")))
        flags.restore(code, {flag: held[flag] for flag in held if flag & job.wanted})


def _by_register(code: RuleBuilder, name: str, value: Operand, count: Operand) -> None:
    parts: list[Operand] = []
    for direction in ("shl", "shr") if name == "rol" else ("shr", "shl"):
        amount, part = code.copy(count).at(32), code.copy(value)
        if parts:
            code.put("neg", amount)
        if value.width < 32:
            code.do("and", amount, value.width - 1)
        code.shift(direction, part, amount)
        parts.append(part)
    code.do("or", *parts)
    code.put("mov", value, parts[0])


def double_shift(code: RuleBuilder, job: LoweringJob) -> None:
    name, (value, source, count) = job.inst[:2]
    own, other = ("shl", "shr") if name == "shld" else ("shr", "shl")
    width, incoming = value.width, code.copy(source)
    amount = count.number & (63 if width == 64 else 31)
    if count.kind != "number":
        if job.wanted or width == 16:
            raise Refusal(Reason.FLAGS_AFTER_ROTATION if job.wanted else Reason.NARROW_ROTATION, name=name)
        kept, rest = code.copy(value), code.copy(count)
        code.shift(own, kept, count)
        code.put("not", rest)
        code.do(other, incoming, 1)
        code.shift(other, incoming, rest)
        code.do("or", kept, incoming)
        code.put("mov", value, kept)
    elif not amount:
        code.put("mov", value, value)
    elif amount >= width:
        raise Refusal(Reason.LARGE_COUNT, name=name)
    else:
        lost = width - amount if name == "shld" else amount - 1
        held = {CF: flags.bit(code, value, lost)} if job.wanted & CF else {}
        sign = flags.bit(code, value, width - 1) if job.wanted & OF else None
        code.do(own, value, amount)
        code.do(other, incoming, width - amount)
        code.do("or", value, incoming)
        held |= {OF: flags.differ(code, sign, flags.bit(code, value, width - 1))} if sign else {}
        flags.of_result(code, value, job.wanted, held)


def bswap(code: RuleBuilder, job: LoweringJob) -> None:
    (value,) = job.inst.operands
    if value.width == 16:
        raise Refusal(Reason.NARROW_SWAP)
    for run in (8, 16)[: value.width // 32]:
        upper, mask = code.copy(value), stripes(code, run, value.width)
        code.do("shr", upper, run)
        code.do("and", upper, mask)
        code.do("and", value, mask)
        code.do("shl", value, run)
        code.do("or", value, upper)
    code.do("rol", value, value.width // 2)


def movbe(code: RuleBuilder, job: LoweringJob) -> None:
    target, source = job.inst.operands
    value = code.copy(source)
    if value.width == 16:
        code.do("rol", value, 8)
    else:
        code.do("bswap", value)
    code.do("mov", target, value, silent=job.silent)
