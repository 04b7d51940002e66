"""Load a library that needs musl, which no process with glibc can do.

musl's loader runs a program that does nothing but stop. The tracer then calls the C library in it.
"""

import os
import signal
import struct
from collections.abc import Iterable
from pathlib import Path

from vectbin.elf import headers as elf
from vectbin.elf import read
from vectbin.elf.headers import FileHeader, ProgramHeader
from vectbin.elf.image import Image
from vectbin.elf.scope import needed
from vectbin.errors import InputError
from vectbin.verification.tracer import ptrace
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.failure import signal_name
from vectbin.verification.tracer.interception import Dumpable, SystemCall
from vectbin.verification.tracer.loader import LoaderInfo, load_failure
from vectbin.verification.tracer.ptrace import Tracee

LOADER = Path("/lib/ld-musl-x86_64.so.1")
_NAMES = {"libc.so", "libc.musl-x86_64.so.1", LOADER.name}
_DYNAMIC, _TABLES, _TRAP, _JUMPS, _TEXT, _SIZE = 0x100, 0x180, 0x200, 0x210, 0x1000, 0x11000
"""Where things are in the program. From `_TEXT` on it holds the argument of a call."""


def is_needed_by(image: Image) -> bool:
    return any(not _NAMES.isdisjoint(needed(file)) for file in image.files)


def command(folder: Path) -> list[str]:
    """Write the program, and say how to run it."""
    if not LOADER.is_file():
        raise InputError(f"the file needs musl, and {LOADER} is missing; on Debian, install the package musl")
    # A hash table with one empty bucket, the null symbol, and the C library's name.
    tables = struct.pack("<II8x24x", 1, 1) + b"\0libc.so"
    tags = (elf.DT_HASH, _TABLES, elf.DT_SYMTAB, _TABLES + 16, elf.DT_STRTAB, _TABLES + 40, elf.DT_NEEDED, 1)
    dynamic, size, each = struct.pack("<8Q16x", *tags), FileHeader.FORMAT.size, ProgramHeader.FORMAT.size
    parts = (
        FileHeader(elf.MAGIC + b"\2\1\1", elf.ET_DYN, elf.X86_64, 1, _TRAP, size, 0, 0, size, each, 2, 0, 0, 0),
        ProgramHeader(elf.PT_LOAD, elf.PF_R | elf.PF_X, 0, 0, 0, _SIZE, _SIZE, elf.PAGE),
        ProgramHeader(elf.PT_DYNAMIC, elf.PF_R, _DYNAMIC, _DYNAMIC, _DYNAMIC, len(dynamic), len(dynamic), 8),
    )
    data = b"".join(part.pack() for part in parts).ljust(_DYNAMIC, b"\0") + dynamic
    data = data.ljust(_TABLES, b"\0") + tables
    (folder / "host").write_bytes((data.ljust(_TRAP, b"\0") + b"\xcc").ljust(_SIZE, b"\0"))
    return [str(LOADER), str(folder / "host")]


class Host:
    """A process that is about to run `command`. Each method raises Failure."""

    def __init__(self, tracee: Tracee) -> None:
        self._tracee = tracee
        tracee.follow()
        self._run()  # to the exec
        tracee.forget_memory()
        start = self._run()
        self._base: int = start.rip - 1 - _TRAP
        libc = read.parse(LOADER, read.contents(LOADER))
        bias = AddressMap(libc, tracee.mappings()).bias
        self._functions = {symbol.name: bias + symbol.address for symbol in libc.symbols if symbol.exported}
        self._call("__libc_start_main", self._base + _TRAP, tracee.word(start.rsp), start.rsp + 8)

    def load(self, image: Image, exports: Iterable[str], allocator: Iterable[str]) -> LoaderInfo:
        handle = self._call("dlopen", self._passed(os.fsencode(os.path.realpath(image.path))), os.RTLD_NOW)
        if not handle:
            raise load_failure(os.fsdecode(self._tracee.string(self._call("dlerror"))))
        found = {name: at for name in exports if (at := self._call("dlsym", handle, self._passed(os.fsencode(name))))}
        # Neither the program nor musl has thread-local data, so the library's are the first module.
        has_data = image.headers.program(elf.PT_TLS)
        data = self._call("__tls_get_addr", self._passed(struct.pack("<QQ", 1, 0))) if has_data else 0
        functions = {name: self._functions[name] for name in allocator}
        return LoaderInfo(found, functions, self._call("__errno_location"), data, self._base + _JUMPS)

    def _passed(self, data: bytes) -> int:
        self._tracee.write(self._base + _TEXT, data[: _SIZE - _TEXT - 1] + b"\0")
        return self._base + _TEXT

    def _call(self, function: str, *arguments: int) -> int:
        registers = self._tracee.registers()
        registers.rdi, registers.rsi, registers.rdx = (*arguments, 0, 0, 0)[:3]
        registers.rip, registers.rsp = self._functions[function], (registers.rsp & -16) - 8
        registers.orig_rax = ptrace.NO_SYSTEM_CALL
        self._tracee.write(registers.rsp, struct.pack("<Q", self._base + _TRAP))
        self._tracee.set_registers(registers)
        return int(self._run().rax)

    def _run(self) -> ptrace.Registers:
        """To the next trap. Constructors run freely, but leave the process dumpable."""
        while True:
            self._tracee.resume(ptrace.TO_SYSTEM_CALL)
            stop, registers = self._tracee.wait_for_stop(), self._tracee.registers()
            if stop == signal.SIGTRAP:
                return registers
            if stop != ptrace.SYSTEM_CALL_STOP:
                raise load_failure(f"it got {signal_name(stop)}")
            if registers.rax == ptrace.ON_ENTRY:
                Dumpable().on_call(SystemCall(self._tracee, registers, self._tracee.pid))
