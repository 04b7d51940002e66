"""Block functions and string instructions. Blinded loops do their work, and then they run with nothing left to do."""

from vectbin.codegen.inst import RAX, RCX, RDI, RDX, RSI, Operand, memory, number, symbol
from vectbin.postlink.code import Code
from vectbin.postlink.rules.stores import blind

_BYTES = 0x0101010101010101


def before_import(code: Code, name: str) -> None:
    """For one of `imports.BLOCK_MOVES`. A checked one that is about to abort is left to do so."""
    wipes, copies = "bzero" in name, "memset" not in name and "bzero" not in name
    length, limit = (RSI, RDX) if wipes else (RDX, RCX)
    pattern = number(0)
    if not wipes and not copies:
        pattern = code.copy(RSI.at(8)).at(64)
        code.do("imul", pattern, code.constant(_BYTES, 64))
    with code.blinding():
        if name.endswith("_chk"):
            code.put("cmp", length, limit)
            _jump(code, "ja", "done")
        done = code.copy(number(0), 64)
        if copies:
            _backwards_if_overlapping(code, length)
        for width in (64, 8):
            _label(code, f"loop{width}")
            end = code.scratch()
            code.put("lea", end, memory(done, width // 8))
            code.put("cmp", end, length)
            _jump(code, "ja", f"end{width}")
            value = code.copy(memory(RSI, 0, width, done)) if copies else pattern.at(width)
            _store(code, memory(RDI, 0, width, done), value)
            code.put("lea", done, memory(done, width // 8))
            _jump(code, "jmp", f"loop{width}")
            _label(code, f"end{width}")
        code.put("mov", length.at(32), 0)
        _label(code, "done")


def _backwards_if_overlapping(code: Code, length: Operand) -> None:
    distance = code.copy(RSI)
    code.put("neg", distance)
    code.put("lea", distance, memory(distance, scaled=RDI))
    code.put("cmp", distance, length)
    _jump(code, "jae", "loop64")
    _label(code, "backwards")
    _store(code, memory(RDI, -1, 8, length), code.copy(memory(RSI, -1, 8, length)))
    code.put("dec", length)
    _jump(code, "jne", "backwards")


def before_repeat(code: Code, copies: bool, width: int) -> None:
    """`rep movs` or `rep stos`, going forwards."""
    with code.blinding():
        code.put("test", RCX, RCX)
        _jump(code, "je", "done")
        _label(code, "loop")
        element(code, copies, width)
        code.put("dec", RCX)
        _jump(code, "jne", "loop")
        _label(code, "done")


def element(code: Code, copies: bool, width: int) -> None:
    _store(code, memory(RDI, 0, width), code.copy(memory(RSI, 0, width)) if copies else RAX.at(width))
    for pointer in (RDI, RSI)[: 1 + copies]:
        code.put("lea", pointer, memory(pointer, width // 8))


def _store(code: Code, target: Operand, value: Operand) -> None:
    if code.channels.silent_stores:
        blind(code, target, value)
    code.put("mov", target, value)


def _label(code: Code, name: str) -> None:
    code.put(":", symbol(f"{code.label}_{name}"))


def _jump(code: Code, jump: str, name: str) -> None:
    code.put(jump, symbol(f"{code.label}_{name}"))
