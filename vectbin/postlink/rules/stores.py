"""Stores that are never silent: a value that differs from the old one and from the new one is written first."""

from collections.abc import Callable

from vectbin.codegen.inst import RSP, Inst, Operand, memory
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.rules import flags, floats

_WHOLE = ("movdq", "movap", "movup", "movntdq", "movntp")
_LOW_PART = ("movd", "movq", "movss", "movsd")
_NARROWING = ("extracti", "extractf", "pmov")
_INVERTED_SELECT = 0x27
"""The table of `vpternlogd a, b, c` for `~(c ? b : a)`."""


def store(code: RuleBuilder, job: LoweringJob) -> None:
    inst = job.inst
    name, target = inst.name.removeprefix("v"), inst.operands[0]
    if name == "push" and target.width != 16:
        source = code.loaded(target)
        blind(code, memory(RSP, -8), source)
        code.put("push", source)
    elif name == "mov" and target.width == 8 and job.kept:
        _blind_byte_keeping_flags(code, *inst.operands)
        code.add(inst)
    elif name in ("mov", "movnti"):
        blind(code, *inst.operands)
        code.add(inst)
    elif name.startswith(_WHOLE) and code.encoding == "evex":
        _blind_vector(code, inst)
        code.add(inst)
    elif inst.mask:
        raise Refusal(Reason.MASKED_STORE, name=inst.name)
    elif name in _LOW_PART or name.startswith(_WHOLE):
        _blind_low_part(code, *inst.operands)
        code.add(inst)
    elif name in floats.HALVES:
        floats.store_half(code, job)
    elif name.startswith(("set", "pextr")):
        value = code.scratch(8 if name.startswith("set") else max(target.width, 32))
        code.put(inst.name, value, *inst.operands[1:])
        code.lower(LoweringJob(Inst("mov", (target, value.at(target.width))), kept=job.kept))
    elif name.startswith(_NARROWING) and target.width >= 32:
        value = code.scratch(max(target.width, 128))
        # Only the EVEX form can name every register that `value` may get.
        narrowing = inst.name.replace("128", "32x4") if code.encoding == "evex" else inst.name
        code.lower(LoweringJob(Inst(narrowing, (value, *inst.operands[1:])), unlisted=job.unlisted))
        whole = "vmovdqu64" if code.encoding == "evex" else "vmovdqu"
        code.do({32: "vmovd", 64: "vmovq"}.get(target.width, whole), target, value)
    else:
        raise Refusal(Reason.UNBLINDED_STORE, name=inst.name)


def blind(code: RuleBuilder, target: Operand, new: Operand) -> None:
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


def _blind_byte_keeping_flags(code: RuleBuilder, target: Operand, new: Operand) -> None:
    """Only vector instructions can mix the bits of two bytes without changing a flag."""
    mixed, other = code.scratch(128), code.scratch(128)
    with code.blinding():
        for vector, source in ((mixed, target), (other, new)):
            code.sse("movd", vector, code.copy(source, 8).at(32))
        code.update("pxor", mixed, other)
        code.update("por", mixed, code.lanes(1, 8, 128))
        code.update("pxor", mixed, code.lanes(0xFE, 8, 128))
        value = code.scratch(32)
        code.sse("movd", value, code.update("pxor", mixed, other))
        code.put("mov", target, value.at(8))


def blind_spill(
    builder: Callable[[], RuleBuilder], kept: int, slot: Operand, register: Operand, helper: Operand | None
) -> list[Inst]:
    """A stub's `blind`, given a builder and the flags to be `kept`. Its one scratch register is the `helper`."""
    code = builder()
    if helper is None:
        _blind_without_scratch(code, slot, register, kept)
        return code.insts
    (blind if register.kind == "general" else _blind_low_part)(code, slot, register)
    return [inst.changed(lambda x: helper.at(x.width) if x.is_virtual else x) for inst in code.insts]


def _blind_without_scratch(code: RuleBuilder, target: Operand, new: Operand, kept: int) -> None:
    """A flag takes the place of a register, so only one other can be `kept`."""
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


def _blind_low_part(code: RuleBuilder, target: Operand, new: Operand) -> None:
    """For a vector register: the first dword changes."""
    value = code.scratch(32)
    with code.blinding():
        code.sse("movd", value, new.at(128))
        code.put("mov", value.at(8), target.at(8))
        code.put("not", value)
        code.put("mov", target.at(32), value)


def _blind_vector(code: RuleBuilder, inst: Inst) -> None:
    """Every byte changes, so a store under any mask that is not empty is covered."""
    target, new = inst.operands
    value, lowest = code.scratch(new.width), code.lanes(1, 8, new.width)
    name = inst.name if inst.mask else "vmovdqu64"
    with code.blinding():
        code.put(name, value, target, mask=inst.mask, zeroing=bool(inst.mask))
        code.put("vpternlogd", value, new, lowest, _INVERTED_SELECT)
        code.put(name, target, value, mask=inst.mask)
