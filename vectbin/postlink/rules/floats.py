"""Vector instructions outside the DOIT list that only move or compare bits, as their listed integer kin."""

from vectbin.codegen.inst import Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules.vectors import deliver, sources

MOVES = {"mova": "movdqa", "movu": "movdqu", "movnt": "movntdq"}
_LOGIC = {"xor": "pxor", "and": "pand", "andn": "pandn", "or": "por"}
_UNPACKS = {"unpcklps": "punpckldq", "unpckhps": "punpckhdq", "unpcklpd": "punpcklqdq", "unpckhpd": "punpckhqdq"}
RENAMED = {*(f"{name}p{kind}" for name in (*MOVES, *_LOGIC) for kind in "sd"), *_UNPACKS, "movlhps"}
HALVES = {"shufps", "shufpd", "movhlps", "movlps", "movlpd", "movhps", "movhpd"}
LOW_HALF, HIGH_HALF = 0x44, 0xEE


def rename(code: RuleBuilder, job: LoweringJob) -> None:
    inst = job.inst
    name, prefix = inst.name.removeprefix("v"), "v" * inst.name.startswith("v")
    vectors = [operand for operand in inst.operands if operand.kind == "vector"]
    is_evex = inst.mask or inst.broadcast or any(vector.number >= 16 or vector.width == 512 for vector in vectors)
    double = name.endswith("d")
    if name[:-2] in MOVES:
        new = MOVES[name[:-2]] + ("64" if double else "32") * bool(is_evex and name[:-2] != "movnt")
    else:
        _need_avx2(code, vectors[0])
        suffix = ("q" if double else "d") * bool(is_evex)
        new = _LOGIC[name[:-2]] + suffix if name[:-2] in _LOGIC else _UNPACKS.get(name, "punpcklqdq")
    if inst.broadcast:
        left, right = sources(code, job, inst.operands[-1].width * (name[:-2] in _LOGIC))
        inst = inst._replace(operands=(inst.operands[0], left, right), broadcast=False)
    code.lower(LoweringJob(inst._replace(name=prefix + new), unlisted=False, silent=job.silent))


def movnti(code: RuleBuilder, job: LoweringJob) -> None:
    code.do("mov", *job.inst.operands, silent=job.silent)


def movss(code: RuleBuilder, job: LoweringJob) -> None:
    inst = job.inst
    if inst.mask:
        raise Refusal(Reason.MASKED_FORM, name=inst.name)
    if any(operand.kind == "memory" for operand in inst.operands):
        code.do(inst.name[:-2] + "d", *inst.operands, silent=job.silent)
        return
    left, right = sources(code, job)
    low = code.binary("pand", right, code.lanes(0xFFFFFFFF, 128, 128))
    code.update("por", low, code.binary("pand", left, code.lanes(~0xFFFFFFFF, 128, 128)))
    deliver(code, job, low, 32)


def halves(code: RuleBuilder, job: LoweringJob) -> None:
    """Those that take the low half of each 128 bits from one source and the high half from another."""
    inst = job.inst
    name, target = inst.name.removeprefix("v"), inst.operands[0]
    if target.kind == "memory":
        store_half(code, job)
        return
    if name.startswith("shuf"):
        _need_avx2(code, target)
        (low, high), selector = sources(code, job), inst.operands[-1].number
        picks = (selector & 15, selector >> 4 & 15)
        if name == "shufpd":
            if any(selector >> at & 3 != selector & 3 for at in range(0, target.width // 64, 2)):
                raise Refusal(Reason.UNEVEN_HALVES, name=inst.name)
            picks = (HIGH_HALF if selector & 1 else LOW_HALF, HIGH_HALF if selector & 2 else LOW_HALF)
    elif name == "movhlps":
        (high, low), picks = sources(code, job), (HIGH_HALF, HIGH_HALF)
    else:
        kept, loaded = inst.operands[-2], code.scratch(128)
        code.sse("movq", loaded, inst.operands[-1])
        low, high = (loaded, kept) if name[3] == "l" else (kept, loaded)
        picks = (LOW_HALF, HIGH_HALF if name[3] == "l" else LOW_HALF)
    first, second = code.scratch(target.width), code.scratch(target.width)
    code.sse("pshufd", first, low, picks[0])
    code.sse("pshufd", second, high, picks[1])
    deliver(code, job, code.update("punpcklqdq", first, second), 64 if name.endswith("d") else 32)


def store_half(code: RuleBuilder, job: LoweringJob) -> None:
    target, source = job.inst.operands
    if "movh" in job.inst.name:
        source = code.scratch(128)
        code.sse("pshufd", source, job.inst.operands[1], HIGH_HALF)
    code.do("movq" if code.encoding == "legacy" else "vmovq", target, source, silent=job.silent)


def extreme(code: RuleBuilder, job: LoweringJob) -> None:
    """The list has the unsigned minimum and maximum of dwords, but not the signed ones."""
    left, right = sources(code, job, 32)
    sign = code.lanes(1 << 31, 32, left.width)
    name = job.inst.name.removeprefix("v").replace("sd", "ud")
    result = code.update(name, code.binary("pxor", left, sign), code.binary("pxor", right, sign))
    deliver(code, job, code.update("pxor", result, sign), 32)


def _need_avx2(code: RuleBuilder, vector: Operand) -> None:
    if vector.width == 256 and not code.has_avx2:
        raise Refusal(Reason.NEEDS_AVX2)
