"""Recognise the functions that read in a linked glibc without symbols, starting from the layout of `FILE`."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from iced_x86 import Decoder, Instruction, Mnemonic, OpKind, Register

from vectbin.analysis.models import syscalls
from vectbin.ir.effects import describe
from vectbin.ir.registers import R8, RCX, RDI, RDX, RSI

START_UP = bytes.fromhex("31ed4989d15e4889e2")
"""How the entry point begins."""
_METHOD_TABLE = 0xD8
_METHODS = {0x20: "__underflow", 0x28: "__uflow", 0x40: "_IO_sgetn"}
"""Where the ABI has a stream's table of methods, and the functions that end in a jump to one that reads."""
_WRAPPER, _SCANNER = 256, 4096
"""In bytes: the most for a system call's wrapper, and the least for the body of `scanf`."""


def readers(code: Mapping[int, bytes], callers: Callable[[Iterable[int]], set[int]]) -> dict[int, str]:
    """The name of each, or of one with the same arguments. `code` has every function of the library."""
    found = {function: name for function, body in code.items() if (name := _method(body) or _wrapped(body))}
    small = (function for function, body in code.items() if len(body) <= 2 * _WRAPPER and b"=" in body)
    found |= {function: "getenv" for function in small if is_getenv(list(Decoder(64, code[function])))}

    def above(functions: Iterable[int]) -> set[int]:
        return callers(functions).intersection(code) - found.keys()

    def named(name: str) -> list[int]:
        return [function for function in found if found[function] == name]

    tiny = (f for f in above(named("getenv")) if len(code[f]) <= _WRAPPER // 8 and not _calls(code[f]))
    found |= dict.fromkeys(tiny, "secure_getenv")
    found |= {f: "__fread_chk" if _uses(code[f], R8) else "fread" for f in above(named("_IO_sgetn"))}
    found |= {f: "getdelim" for f in above(named("__underflow")) if _uses(code[f], RCX) and _uses(code[f], RDI)}
    found |= dict.fromkeys((f for f in above(named("getdelim")) if len(code[f]) <= _WRAPPER // 8), "getline")
    takers = above(named("__uflow"))
    scanners = {f for f in takers if len(code[f]) >= _SCANNER}
    lines = {f for f in takers - scanners if _uses(code[f], RDX) and _uses(code[f], RCX)}
    lines |= {f for f in above(lines) if len(code[f]) <= _WRAPPER // 8}
    found |= {f: "fgets" if _uses(code[f], RDX) and not _uses(code[f], RCX) else "gets" for f in above(lines) - lines}
    found |= {f: "getc" if _uses(code[f], RDI) else "getchar" for f in takers - scanners - lines - found.keys()}
    # With no format where `scanf` has one, each argument counts as written, which covers `fscanf` too.
    return found | dict.fromkeys(above(scanners), "scanf")


def _method(body: bytes) -> str | None:
    tables: set[int] = set()
    loaded: dict[int, int | None] = {}
    for instruction in Decoder(64, body) if _METHOD_TABLE.to_bytes(4, "little") in body else ():
        is_method = instruction.memory_base in tables and not instruction.memory_index
        slot = instruction.memory_displacement if is_method else loaded.get(instruction.op0_register)
        if instruction.is_jmp_near_indirect and slot in _METHODS:
            return _METHODS[slot]
        if instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind == OpKind.MEMORY:
            loaded[instruction.op0_register] = slot if is_method else None
            if instruction.memory_displacement == _METHOD_TABLE and instruction.memory_base != Register.RSP:
                tables.add(instruction.op0_register)
    return None


def wrapped(code: Sequence[Instruction], spare: int = 0) -> str | None:
    """The call that reads, if a function makes no other and has little else to do. `syscall` if it makes any."""
    numbers = {number for _, number in syscalls.numbers(code)}
    if len(numbers) != 1 or sum(map(len, code)) > _WRAPPER + spare or (number := numbers.pop()) is None:
        return None
    return "syscall" if number == syscalls.FIRST_ARGUMENT else syscalls.READS.get(number)


def is_getenv(code: Sequence[Instruction]) -> bool:
    """Whether a function of one argument looks for `=` in memory, and stores nothing."""
    moves = [one for one in code if one.mnemonic == Mnemonic.MOV]
    stores = any(one.op0_kind == OpKind.MEMORY and one.memory_base != Register.RSP for one in moves)
    compared = (one for one in code if one.mnemonic == Mnemonic.CMP and one.op1_kind == OpKind.IMMEDIATE8)
    finds_value = any(one.op0_kind == OpKind.MEMORY and one.immediate8 == ord("=") for one in compared)
    return finds_value and not stores and not uses(code, RSI)


def _calls(body: bytes) -> bool:
    return any(one.is_call_near for one in Decoder(64, body))


def _wrapped(body: bytes) -> str | None:
    return wrapped(list(Decoder(64, body))) if syscalls.OPCODE in body and len(body) <= _WRAPPER else None


def _uses(body: bytes, register: int) -> bool:
    return uses(Decoder(64, body), register)


def uses(code: Iterable[Instruction], register: int) -> bool:
    """Whether a function reads a register before it writes it, in address order."""
    for instruction in code:
        access = describe(instruction)
        if (access.reads | access.writes) >> register & 1:
            return bool(access.reads >> register & 1)
        if instruction.is_call_near:
            break
    return False
