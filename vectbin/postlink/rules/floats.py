"""Vector instructions outside the DOIT list that only move or compare bits, as their listed integer kin."""

from vectbin.codegen.inst import Inst, Operand
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.code import Code, Job
from vectbin.postlink.rules.vectors import deliver, sources

MOVES = {"mova": "movdqa", "movu": "movdqu", "movnt": "movntdq"}
_LOGIC = {"xor": "pxor", "and": "pand", "andn": "pandn", "or": "por"}
_UNPACKS = {"unpcklps": "punpckldq", "unpckhps": "punpckhdq", "unpcklpd": "punpcklqdq", "unpckhpd": "punpckhqdq"}
RENAMED = {*(f"{name}p{kind}" for name in (*MOVES, *_LOGIC) for kind in "sd"), *_UNPACKS, "movlhps"}
HALVES = {"shufps", "shufpd", "movhlps", "movlps", "movlpd", "movhps", "movhpd"}
LOW_HALF, HIGH_HALF = 0x44, 0xEE


def rename(code: Code, job: Job) -> None:
    line = job.line
    name, prefix = line.name.removeprefix("v"), "v" * line.name.startswith("v")
    vectors = [operand for operand in line.operands if operand.kind == "vector"]
    is_evex = line.mask or line.broadcast or any(vector.number >= 16 or vector.width == 512 for vector in vectors)
    double = name.endswith("d")
    if name[:-2] in MOVES:
        new = MOVES[name[:-2]] + ("64" if double else "32") * bool(is_evex and name[:-2] != "movnt")
    else:
        _need_avx2(code, vectors[0])
        suffix = ("q" if double else "d") * bool(is_evex)
        new = _LOGIC[name[:-2]] + suffix if name[:-2] in _LOGIC else _UNPACKS.get(name, "punpcklqdq")
    if line.broadcast:
        left, right = sources(code, job, line.operands[-1].width * (name[:-2] in _LOGIC))
        line = line._replace(operands=(line.operands[0], left, right), broadcast=False)
    code.lower(code, Job(line._replace(name=prefix + new), unlisted=False, silent=job.silent))


def movnti(code: Code, job: Job) -> None:
    code.lower(code, Job(job.line._replace(name="mov"), silent=job.silent))


def movss(code: Code, job: Job) -> None:
    line = job.line
    if line.mask:
        raise Refusal(Reason.MASKED_FORM, name=line.name)
    if any(operand.kind == "memory" for operand in line.operands):
        code.lower(code, Job(line._replace(name=line.name[:-2] + "d"), silent=job.silent))
        return
    left, right = sources(code, job)
    low = code.binary("pand", right, code.lanes(0xFFFFFFFF, 128, 128))
    code.update("por", low, code.binary("pand", left, code.lanes(~0xFFFFFFFF, 128, 128)))
    deliver(code, job, low, 32)


def halves(code: Code, job: Job) -> None:
    """Those that take the low half of each 128 bits from one source and the high half from another."""
    line = job.line
    name, target = line.name.removeprefix("v"), line.operands[0]
    if target.kind == "memory":
        store_half(code, job)
        return
    if name.startswith("shuf"):
        _need_avx2(code, target)
        (low, high), selector = sources(code, job), line.operands[-1].number
        picks = (selector & 15, selector >> 4 & 15)
        if name == "shufpd":
            if any(selector >> at & 3 != selector & 3 for at in range(0, target.width // 64, 2)):
                raise Refusal(Reason.UNEVEN_HALVES, name=line.name)
            picks = (HIGH_HALF if selector & 1 else LOW_HALF, HIGH_HALF if selector & 2 else LOW_HALF)
    elif name == "movhlps":
        (high, low), picks = sources(code, job), (HIGH_HALF, HIGH_HALF)
    else:
        kept, loaded = line.operands[-2], code.scratch(128)
        code.vector("movq", loaded, line.operands[-1])
        low, high = (loaded, kept) if name[3] == "l" else (kept, loaded)
        picks = (LOW_HALF, HIGH_HALF if name[3] == "l" else LOW_HALF)
    first, second = code.scratch(target.width), code.scratch(target.width)
    code.vector("pshufd", first, low, picks[0])
    code.vector("pshufd", second, high, picks[1])
    deliver(code, job, code.update("punpcklqdq", first, second), 64 if name.endswith("d") else 32)


def store_half(code: Code, job: Job) -> None:
    target, source = job.line.operands
    if "movh" in job.line.name:
        source = code.scratch(128)
        code.vector("pshufd", source, job.line.operands[1], HIGH_HALF)
    name = "movq" if code.encoding == "legacy" else "vmovq"
    code.lower(code, Job(Inst(name, (target, source)), silent=job.silent))


def extreme(code: Code, job: Job) -> None:
    """The list has the unsigned minimum and maximum of dwords, but not the signed ones."""
    left, right = sources(code, job, 32)
    sign = code.lanes(1 << 31, 32, left.width)
    name = job.line.name.removeprefix("v").replace("sd", "ud")
    result = code.update(name, code.binary("pxor", left, sign), code.binary("pxor", right, sign))
    deliver(code, job, code.update("pxor", result, sign), 32)


def _need_avx2(code: Code, vector: Operand) -> None:
    if vector.width == 256 and not code.has_avx2:
        raise Refusal(Reason.NEEDS_AVX2)
