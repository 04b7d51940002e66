"""Choose the rule for an instruction. What a rule adds comes back here, which is how the channels combine."""

from collections.abc import Callable, Iterable
from functools import partial

from vectbin.codegen.inst import Inst, Operand, general
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import arithmetic, bits, bitwise, flags, floats, rotations, stores, vectors
from vectbin.postlink.trivial import LANE_BITS, is_in_table

LoweringRule = Callable[[RuleBuilder, LoweringJob], None]


def _both(names: Iterable[str]) -> list[str]:
    return [prefix + name for name in sorted(names) for prefix in ("", "v")]


_UNLISTED: dict[str, LoweringRule] = {
    "popcnt": bits.popcnt,
    **dict.fromkeys(("lzcnt", "tzcnt", "bsf", "bsr"), bits.bit_scan),
    **dict.fromkeys(("blsi", "blsr", "blsmsk"), bits.lowest_bit),
    **{name: getattr(bits, name) for name in ("bzhi", "bextr", "sarx", "pext", "pdep", "crc32", "cmc", "leave")},
    **dict.fromkeys(("xchg", "xadd"), bits.exchange),
    **dict.fromkeys(("cbw", "cwde", "cdqe", "cwd", "cdq", "cqo"), bits.sign_extension),
    **dict.fromkeys(("rcl", "rcr"), bits.through_carry),
    **dict.fromkeys(("rol", "ror", "rorx"), rotations.rotate),
    **dict.fromkeys(("shld", "shrd"), rotations.double_shift),
    "bswap": rotations.bswap,
    "movnti": floats.movnti,
    "movbe": rotations.movbe,
    **dict.fromkeys(_both(floats.RENAMED), floats.rename),
    **dict.fromkeys(_both(floats.HALVES), floats.halves),
    **dict.fromkeys(_both(["movss"]), floats.movss),
    **dict.fromkeys(_both(["pminsd", "pmaxsd"]), floats.extreme),
}
_SIMPLIFIABLE: dict[str, LoweringRule] = {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    **dict.fromkeys(("mul", "imul", "mulx"), arithmetic.multiply),
    **dict.fromkeys(("and", "or", "xor"), bitwise.logic),
    "andn": bitwise.andn,
    **dict.fromkeys(("shl", "shr", "sar", "shlx", "shrx", "sarx"), bitwise.shift),
    **dict.fromkeys(_both([f"p{op}{lane}" for op in ("add", "sub") for lane in LANE_BITS]), vectors.add_or_subtract),
    **dict.fromkeys(_both(vectors.FACTOR_BITS), vectors.multiply),
}
_UPDATES = {
    *("add", "sub", "adc", "sbb", "and", "or", "xor", "inc", "dec", "neg", "not", "bts", "btr", "btc"),
    *("shl", "shr", "sar", "rol", "ror", "rcl", "rcr", "shld", "shrd"),
}
"""These read their first operand and write it back."""
_ONLY_READS = {"mul", "imul", "cmp", "test", "bt", "div", "idiv"}
_LEAVE_FLAGS = ("mov", "cmov", "set", "lea", "not", "push", "pop", "v", "p", "bswap", "mulx", "shlx", "shrx", "sarx")


def lower(code: RuleBuilder, job: LoweringJob) -> None:
    """Add the replacement, or the instruction itself if no channel needs one. Raises Refusal."""
    rule = _rule(code, job)
    if rule is None:
        code.add(job.inst)
    elif rule in (_through_register, _through_low_bytes):
        rule(code, job)
    else:
        keeping_flags(code, job, partial(rule, code, job))


def keeping_flags(code: RuleBuilder, job: LoweringJob, write: Callable[[], None]) -> None:
    start = len(code.insts)
    write()
    if (job.kept or job.wanted) and all(inst.name.startswith(_LEAVE_FLAGS) for inst in code.insts[start:]):
        return
    if (job.kept | job.wanted) & flags.AF:
        raise Refusal(Reason.AUXILIARY_CARRY)
    if job.kept & flags.ZF and job.kept & flags.PF:
        raise Refusal(Reason.ZERO_AND_PARITY)
    if job.kept:
        written, code.insts[start:] = code.insts[start:], []
        held = flags.capture(code, job.kept)
        code.insts += written
        flags.restore(code, held | flags.capture(code, job.wanted))


def _rule(code: RuleBuilder, job: LoweringJob) -> LoweringRule | None:
    inst, channels = job.inst, code.channels
    name, first = inst.name, inst.operands[0] if inst.operands else None
    writes = name == "push" or (first is not None and first.kind == "memory" and name not in _ONLY_READS)
    rule: LoweringRule | None = None
    if job.unlisted and not code.allows(name):
        rule = _UNLISTED.get(name, _without_replacement)
    elif channels.comp_simp and any(job.secret) and is_in_table(name):
        rule = _SIMPLIFIABLE.get(name, _without_replacement)
    elif channels.silent_stores and job.silent and writes:
        rule = stores.store
    if any(operand.kind == "other" for operand in inst.operands):
        return _without_replacement  # it cannot even be written out again
    if rule is None:
        return None
    if writes and name in ("xchg", "xadd", "cmpxchg"):
        return _without_replacement
    if any(operand.kind == "high byte" for operand in inst.operands):
        return _through_low_bytes
    return _through_register if writes and name in _UPDATES else rule


def _without_replacement(code: RuleBuilder, job: LoweringJob) -> None:
    raise Refusal(Reason.NO_REPLACEMENT, name=job.inst.name)


def _through_register(code: RuleBuilder, job: LoweringJob) -> None:
    """A read-modify-write, as a load, the computation and a store."""
    name, (target, *rest) = job.inst[:2]
    if name.startswith("bt") and rest[0].kind != "number":
        _without_replacement(code, job)
    value = code.copy(target)
    lower(code, job._replace(inst=Inst(name, (value, *rest))))
    lower(code, LoweringJob(Inst("mov", (target, value)), kept=job.wanted | job.kept, silent=job.silent))


def _through_low_bytes(code: RuleBuilder, job: LoweringJob) -> None:
    """`ah` and its kin cannot stand beside most scratch registers."""
    inst = job.inst
    lows = {operand: _read_high(code, operand) for operand in inst.operands if operand.kind == "high byte"}
    operands = tuple(lows.get(operand, operand) for operand in inst.operands)
    lower(code, job._replace(inst=inst._replace(operands=operands), spare=frozenset()))
    written = inst.operands[: 2 if inst.name in ("xchg", "xadd") else int(inst.name not in _ONLY_READS)]
    for high in (operand for operand in written if operand in lows):
        low = general(high.number, 8)
        saved = code.copy(low)
        code.put("mov", low, lows[high])
        code.put("mov", high, low)
        code.put("mov", low, saved)


def _read_high(code: RuleBuilder, high: Operand) -> Operand:
    whole = general(high.number)
    saved = code.copy(whole)
    code.put("movzx", whole.at(32), high)
    low = code.copy(whole.at(8))
    code.put("mov", whole, saved)
    return low
