"""Emulates some functions, each from the file's first state, and says what they leave in some tables.

The emulated code can make no system call. This is a process of its own because Unicorn can end one.
Standard input has the segments, the relocated words, the functions and the tables, in MessagePack.
"""

import sys
from contextlib import suppress

import msgspec
from unicorn import UC_ARCH_X86, UC_MODE_64, Uc, UcError, x86_const

_PAGE, _STEPS = 4096, 2_000_000
_SCRATCH, _SCRATCH_BYTES = 0x7000_0000_0000, 1 << 20
"""Zeros for the stack, the thread's data and whatever the arguments point to."""
_POINTERS = ("RSP", "FS_BASE", "RDI", "RSI", "RDX", "RCX", "R8", "R9")
_RETURN = _SCRATCH - _PAGE


def _after(segments: list[tuple[int, bytes]], words: list[tuple[int, int]], function: int) -> Uc:
    """It stops at the return, or at the first fault, such as a call of an import."""
    machine = Uc(UC_ARCH_X86, UC_MODE_64)
    low, high = min(at for at, _ in segments) & -_PAGE, max(at + len(data) for at, data in segments)
    machine.mem_map(low, high - low + -high % _PAGE)
    machine.mem_map(_SCRATCH, _SCRATCH_BYTES)
    for at, data in (*segments, *((at, word.to_bytes(8, "little")) for at, word in words)):
        machine.mem_write(at, data)
    for number, name in enumerate(_POINTERS):
        machine.reg_write(getattr(x86_const, f"UC_X86_REG_{name}"), _SCRATCH + _SCRATCH_BYTES // 16 * (8 + number) - 8)
    machine.mem_write(machine.reg_read(x86_const.UC_X86_REG_RSP), _RETURN.to_bytes(8, "little"))
    with suppress(UcError):
        machine.emu_start(function, _RETURN, count=_STEPS)
    return machine


def main() -> None:
    segments, words, functions, tables = msgspec.msgpack.decode(sys.stdin.buffer.read())
    machines = (_after(segments, words, function) for function in functions)
    sys.stdout.buffer.write(msgspec.msgpack.encode([[each.mem_read(*table) for table in tables] for each in machines]))


if __name__ == "__main__":
    main()
