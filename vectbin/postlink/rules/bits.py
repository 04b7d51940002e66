"""Bit counts, the BMI instructions, exchanges and sign extensions, from instructions on the DOIT list."""

from vectbin.codegen.inst import RAX, RBP, RDX, RSP, Operand, memory, number
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import flags
from vectbin.postlink.rules.flags import CF, OF, PF

_CASTAGNOLI = 0x82F63B78
_EXTENSIONS = {"cbw": 16, "cwde": 32, "cdqe": 64}
_SIGN_WORDS = {"cwd": 16, "cdq": 32, "cqo": 64}


def stripes(code: RuleBuilder, run: int, width: int) -> Operand:
    """The mask whose runs of `run` bits are ones and zeros in turn."""
    return code.constant(((1 << width) - 1) // ((1 << run) + 1), width)


def _widened(code: RuleBuilder, source: Operand) -> Operand:
    return code.copy(source).at(max(source.width, 32))


def popcnt(code: RuleBuilder, job: LoweringJob) -> None:
    result, source = job.inst.operands
    if job.wanted & PF and job.wanted & flags.ZF:
        raise Refusal(Reason.ZERO_AND_PARITY)
    count = _widened(code, source)
    for run in (1 << n for n in range(source.width.bit_length() - 1)):
        upper = code.copy(count)
        code.do("shr", upper, run)
        if run < 4:
            code.do("and", upper, stripes(code, run, count.width))
            code.do("and", count, stripes(code, run, count.width))
        code.do("add", count, upper)
        if run == 4:
            code.do("and", count, stripes(code, run, count.width))
    code.put("movzx", count.at(32), count.at(8))
    code.put("mov", result, count.at(result.width))
    flags.of_result(code, result, job.wanted, {PF: code.number(0)} if job.wanted & PF else None)


def bit_scan(code: RuleBuilder, job: LoweringJob) -> None:
    """A binary search for the highest bit. For the lowest, that bit is isolated first."""
    name, (result, operand) = job.inst[:2]
    source = _widened(code, operand)
    rest, position, width = code.copy(source), code.number(0), operand.width
    if name in ("bsf", "tzcnt"):
        code.put("neg", rest)
        code.do("and", rest, source)
    for step in (width >> n for n in range(1, width.bit_length())):
        upper = code.copy(rest)
        code.do("shr", upper, step, wanted=flags.ZF)
        code.put("cmovne", rest, upper)
        code.put("lea", upper.at(32), memory(position, step))
        code.put("cmovne", position, upper.at(32))
    if name == "lzcnt":
        code.do("xor", position, width - 1)
    code.put("test", source, source)
    if name in ("bsf", "bsr"):
        whole = 16 if width == 16 else 64  # CPUs leave all of the register alone if the source is zero
        code.put("cmovne", result.at(whole), position.at(whole))
        return
    code.put("cmove", position, code.constant(width, 32))
    held = {CF: flags.condition(code, "sete")} if job.wanted & CF else {}
    code.put("mov", result, position.at(width))
    flags.of_result(code, result, job.wanted, held)


def lowest_bit(code: RuleBuilder, job: LoweringJob) -> None:
    name, (result, operand) = job.inst[:2]
    source = code.loaded(operand)
    value, held = code.copy(source), {}
    if job.wanted & CF:
        code.put("test", source, source)
        held[CF] = flags.condition(code, "setne" if name == "blsi" else "sete")
    code.put("neg" if name == "blsi" else "dec", value)
    code.do("xor" if name == "blsmsk" else "and", value, source)
    code.put("mov", result, value)
    flags.of_result(code, result, job.wanted, held)


def bzhi(code: RuleBuilder, job: LoweringJob) -> None:
    result, source, count = job.inst.operands
    value = _low_bits(code, source, count)
    held = {CF: flags.condition(code, "setae")} if job.wanted & CF else {}
    code.put("mov", result, value)
    flags.of_result(code, result, job.wanted, held)


def _low_bits(code: RuleBuilder, source: Operand, count: Operand) -> Operand:
    """It leaves the flags of a comparison of the count with the width."""
    source = code.loaded(source)
    value = code.number(0, source.width)
    code.put("bts", value, count)
    code.put("dec", value)
    code.do("and", value, source)
    code.put("cmp", count.at(8), source.width)
    code.put("cmovae", value, source)
    return value


def bextr(code: RuleBuilder, job: LoweringJob) -> None:
    result, source, control = job.inst.operands
    value, length = code.copy(source), code.copy(control)
    code.shift("shr", value, control)
    code.put("cmp", control.at(8), value.width)
    code.put("cmovae", value, code.constant(0, value.width))
    code.do("shr", length, 8)
    code.put("mov", result, _low_bits(code, value, length))
    flags.of_result(code, result, job.wanted)


def sarx(code: RuleBuilder, job: LoweringJob) -> None:
    result, source, count = job.inst.operands
    value = code.copy(source)
    code.shift("sar", value, count)
    code.put("mov", result, value)


def pext(code: RuleBuilder, job: LoweringJob) -> None:
    result, source, operand = job.inst.operands
    mask, value = code.loaded(operand), code.number(0, result.width)
    for position in reversed(range(result.width)):
        longer = code.copy(value)
        code.put("bt", source, position)
        code.put("adc", longer, longer)
        code.put("bt", mask, position)
        code.put("cmovb", value, longer)
    code.put("mov", result, value)


def pdep(code: RuleBuilder, job: LoweringJob) -> None:
    result, source, operand = job.inst.operands
    mask, rest, value = code.loaded(operand), code.copy(source), code.number(0, result.width)
    for position in range(result.width):
        shifted, with_bit = code.copy(rest), code.copy(value)
        code.do("shr", shifted, 1)
        code.put("bts", with_bit, position)
        code.put("bt", rest, 0)
        code.put("cmovae", with_bit, value)
        code.put("bt", mask, position)
        code.put("cmovb", value, with_bit)
        code.put("cmovb", rest, shifted)
    code.put("mov", result, value)


def crc32(code: RuleBuilder, job: LoweringJob) -> None:
    result, source = job.inst.operands
    wide = max(source.width, 32)
    value = code.copy(result.at(32)).at(wide)
    code.do("xor", value, _widened(code, source))
    for _ in range(source.width):
        divisor = code.number(0)
        code.put("bt", value, 0)
        code.put("cmovb", divisor, code.constant(_CASTAGNOLI, 32))
        code.do("shr", value, 1)
        code.do("xor", value, divisor.at(wide))
    code.put("mov", result.at(32), value.at(32))


def exchange(code: RuleBuilder, job: LoweringJob) -> None:
    name, (first, second) = job.inst[:2]
    value = code.copy(second)
    if name == "xadd":
        code.do("add", value, first, wanted=job.wanted)
    code.put("mov", second, first)
    code.put("mov", first, value)


def sign_extension(code: RuleBuilder, job: LoweringJob) -> None:
    name = job.inst.name
    if width := _EXTENSIONS.get(name):
        code.put("movsxd" if width == 64 else "movsx", RAX.at(width), RAX.at(width // 2))
        return
    width = _SIGN_WORDS[name]
    code.put("mov", RDX.at(width), RAX.at(width))
    code.do("sar", RDX.at(width), width - 1)


def cmc(code: RuleBuilder, job: LoweringJob) -> None:
    flags.restore(code, {CF: flags.condition(code, "setae")})


def leave(code: RuleBuilder, job: LoweringJob) -> None:
    code.put("mov", RSP, RBP)
    code.put("pop", RBP)


def through_carry(code: RuleBuilder, job: LoweringJob) -> None:
    name, (value, count) = job.inst[:2]
    if count != number(1):
        raise Refusal(Reason.ONLY_BY_ONE, name=name)
    if name == "rcl":
        code.put("adc", value, value)
        return
    top, incoming = value.width - 1, flags.condition(code, "setb")
    held = {CF: flags.bit(code, value, 0)} if job.wanted & CF else {}
    held |= {OF: flags.differ(code, flags.bit(code, value, top), incoming)} if job.wanted & OF else {}
    code.do("shr", value, 1)
    with_bit = code.copy(value.at(64))
    code.put("bts", with_bit, top)
    code.put("test", incoming, incoming)
    code.put("cmovne", value.at(64), with_bit)
    flags.restore(code, held)
