"""Block functions and string instructions. Blinded loops do their work, and then they run with nothing left to do."""

from vectbin.codegen.inst import RAX, RCX, RDI, RDX, RSI, Operand, memory, number
from vectbin.postlink.builder import RuleBuilder
from vectbin.postlink.rules.stores import blind

_BYTES = 0x0101010101010101


def before_import(code: RuleBuilder, name: str) -> None:
    """For one of `imports.BLOCK_MOVES`. A checked one that is about to abort is left to do so."""
    wipes, copies = "bzero" in name, "memset" not in name and "bzero" not in name
    length, limit = (RSI, RDX) if wipes else (RDX, RCX)
    pattern = number(0)
    if not wipes and not copies:
        pattern = code.copy(RSI.at(8)).at(64)
        code.do("imul", pattern, code.constant(_BYTES, 64))
    past = code.label()
    with code.blinding():
        if name.endswith("_chk"):
            code.put("cmp", length, limit)
            code.put("ja", past)
        done = code.number(0, 64)
        if copies:
            _backwards_if_overlapping(code, length)
        for width in (64, 8):
            top, bottom, end = code.place(), code.label(), code.scratch()
            code.put("lea", end, memory(done, width // 8))
            code.put("cmp", end, length)
            code.put("ja", bottom)
            value = code.copy(memory(RSI, 0, width, done)) if copies else pattern.at(width)
            _store(code, memory(RDI, 0, width, done), value)
            code.put("lea", done, memory(done, width // 8))
            code.put("jmp", top)
            code.place(bottom)
        code.put("mov", length.at(32), 0)
        code.place(past)


def _backwards_if_overlapping(code: RuleBuilder, length: Operand) -> None:
    distance, past = code.copy(RSI), code.label()
    code.put("neg", distance)
    code.put("lea", distance, memory(distance, scaled=RDI))
    code.put("cmp", distance, length)
    code.put("jae", past)
    top = code.place()
    _store(code, memory(RDI, -1, 8, length), code.copy(memory(RSI, -1, 8, length)))
    code.put("dec", length)
    code.put("jne", top)
    code.place(past)


def before_repeat(code: RuleBuilder, copies: bool, width: int) -> None:
    """`rep movs` or `rep stos`, going forwards."""
    past = code.label()
    with code.blinding():
        code.put("test", RCX, RCX)
        code.put("je", past)
        top = code.place()
        element(code, copies, width)
        code.put("dec", RCX)
        code.put("jne", top)
        code.place(past)


def element(code: RuleBuilder, copies: bool, width: int) -> None:
    _store(code, memory(RDI, 0, width), code.copy(memory(RSI, 0, width)) if copies else RAX.at(width))
    for pointer in (RDI, RSI)[: 1 + copies]:
        code.put("lea", pointer, memory(pointer, width // 8))


def _store(code: RuleBuilder, target: Operand, value: Operand) -> None:
    if code.channels.silent_stores:
        blind(code, target, value)
    code.put("mov", target, value)
