"""Stores that are never silent: a value that differs from the old one and from the new one is written first."""

from vectbin.codegen.inst import RSP, Inst, Operand, memory
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.code import Code, Job
from vectbin.postlink.rules import flags, floats

_WHOLE = ("movdq", "movap", "movup", "movntdq", "movntp")
_LOW_PART = ("movd", "movq", "movss", "movsd")
_NARROWING = ("extracti", "extractf", "pmov")
_INVERTED_SELECT = 0x27
"""The table of `vpternlogd a, b, c` for `~(c ? b : a)`."""


def store(code: Code, job: Job) -> None:
    line = job.line
    name, target = line.name.removeprefix("v"), line.operands[0]
    if name == "push" and target.width != 16:
        source = code.loaded(target)
        blind(code, memory(RSP, -8), source)
        code.put("push", source)
    elif name == "mov" and target.width == 8 and job.kept:
        _blind_byte_keeping_flags(code, *line.operands)
        code.add(line)
    elif name in ("mov", "movnti"):
        blind(code, *line.operands)
        code.add(line)
    elif name.startswith(_WHOLE) and code.encoding == "evex":
        blind_vector(code, line)
        code.add(line)
    elif line.mask:
        raise Refusal(Reason.MASKED_STORE, name=line.name)
    elif name in _LOW_PART or name.startswith(_WHOLE):
        blind_low_part(code, *line.operands)
        code.add(line)
    elif name in floats.HALVES:
        floats.store_half(code, job)
    elif name.startswith(("set", "pextr")):
        value = code.scratch(8 if name.startswith("set") else max(target.width, 32))
        code.put(line.name, value, *line.operands[1:])
        code.lower(code, Job(Inst("mov", (target, value.at(target.width))), kept=job.kept))
    elif name.startswith(_NARROWING) and target.width >= 32:
        value = code.scratch(max(target.width, 128))
        # Only the EVEX form can name every register that `value` may get.
        narrowing = line.name.replace("128", "32x4") if code.encoding == "evex" else line.name
        code.lower(code, Job(Inst(narrowing, (value, *line.operands[1:])), unlisted=job.unlisted))
        whole = "vmovdqu64" if code.encoding == "evex" else "vmovdqu"
        code.do({32: "vmovd", 64: "vmovq"}.get(target.width, whole), target, value)
    else:
        raise Refusal(Reason.UNBLINDED_STORE, name=line.name)


def blind(code: Code, target: Operand, new: Operand) -> None:
    """The inverse of the old high bits beside the new low bits: a byte of them, or for a byte one bit."""
    with code.blinding():
        value = code.copy(target)
        if target.width > 8:
            code.put("mov", value.at(8), new.number & 0xFF if new.kind == "number" else new.at(8))
        elif new.kind == "number":
            code.put("bts" if new.number & 1 else "btr", value.at(32), 0)
        else:
            code.put("btr", value.at(32), 0)
            code.put("bt", new.at(32), 0)
            code.put("adc", value.at(32), 0)
        code.put("not", value.at(max(target.width, 32)))
        code.put("mov", target, value)


def _blind_byte_keeping_flags(code: Code, target: Operand, new: Operand) -> None:
    """Only vector instructions can mix the bits of two bytes without changing a flag."""
    mixed, other = code.scratch(128), code.scratch(128)
    with code.blinding():
        for vector, source in ((mixed, target), (other, new)):
            code.vector("movd", vector, code.copy(source, 8).at(32))
        code.update("pxor", mixed, other)
        code.update("por", mixed, code.lanes(1, 8, 128))
        code.update("pxor", mixed, code.lanes(0xFE, 8, 128))
        value = code.scratch(32)
        code.vector("movd", value, code.update("pxor", mixed, other))
        code.put("mov", target, value.at(8))


def blind_without_scratch(code: Code, target: Operand, new: Operand, kept: int) -> None:
    """For a spill, when no register is free. A flag takes the place of one, so only one other can be `kept`."""
    first = target.at(8)
    if kept not in (0, flags.ZF, flags.CF):
        raise Refusal(Reason.SILENT_SPILL)
    with code.blinding():
        if kept == flags.CF:
            code.put("inc", first)
            code.put("sete", first)
            code.put("mov", first, 2)
            code.put("inc", new.at(8))
            code.put("dec", new.at(8))
            code.put("sete", first)
        else:
            code.put("bt", target.at(16), 0)
            code.put("setae", first)
            code.put("mov", first, 2)
            code.put("bt", new.at(32), 0)
            code.put("setae", first)


def blind_low_part(code: Code, target: Operand, new: Operand) -> None:
    """For a vector register: the first dword changes."""
    value = code.scratch(32)
    with code.blinding():
        code.vector("movd", value, new.at(128))
        code.put("mov", value.at(8), target.at(8))
        code.put("not", value)
        code.put("mov", target.at(32), value)


def blind_vector(code: Code, line: Inst) -> None:
    """Every byte changes, so a store under any mask that is not empty is covered."""
    target, new = line.operands
    value, lowest = code.scratch(new.width), code.lanes(1, 8, new.width)
    name = line.name if line.mask else "vmovdqu64"
    with code.blinding():
        code.put(name, value, target, mask=line.mask, zeroing=bool(line.mask))
        code.put("vpternlogd", value, new, lowest, _INVERTED_SELECT)
        code.put(name, target, value, mask=line.mask)
