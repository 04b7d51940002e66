"""Keep a function that is called with generated arguments from acting on the system."""

import os
import random
import struct

from vectbin.verification.tracer.interception import SystemCall, turns_off_dumping
from vectbin.verification.tracer.ptrace import Registers, Tracee

_HARMLESS = {
    0, 3, 4, 5, 6, 8, 17, 21, 79, 89, 262, 332,  # read, close, the stats, lseek, pread, access, getcwd, readlink
    9, 10, 11, 12, 25, 28, 149, 150, 325,  # mmap, mprotect, munmap, brk, mremap, madvise, the mlocks
    7, 13, 14, 24, 35, 131, 202, 230,  # poll, sigaction, sigprocmask, yield, the sleeps, sigaltstack, futex
    39, 63, 96, 97, 98, 99, 102, 104, 107, 108, 186, 201, 204, 228, 229, 309,  # identity, limits and clocks
    273, 324, 334,  # set_robust_list, membarrier and rseq, which come with a new thread
}  # fmt: skip
_WRITE, _WRITEV = _WRITES = (1, 20)
_OPENS = {2: "rsi", 257: "rdx"}
_CHANGES_A_FILE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_GET_RANDOM = 318
EXIT_THREAD = 60
_EXITS, _SIGNALS = (EXIT_THREAD, 231), (200, 234)
_CLONE, _CLONE3, _IS_THREAD = 56, 435, 0x10000
_MOST_BYTES, _MOST_PIECES = 1 << 20, 1024


def screen(tracee: Tracee, registers: Registers) -> str | None:
    """At the entry to a system call: why it must not be made, or None."""
    number = registers.orig_rax
    if number in _HARMLESS or (number in _WRITES and registers.rdi in (1, 2)):
        return None
    if number in _OPENS and not getattr(registers, _OPENS[number]) & _CHANGES_A_FILE:
        return None
    if number == _GET_RANDOM:
        size = min(registers.rsi, _MOST_BYTES)
        if len(tracee.read(registers.rdi, size)) == size:
            tracee.write(registers.rdi, random.Random(size).randbytes(size))  # the same for both files
            SystemCall(tracee, registers, tracee.pid).skip(size)
        return None
    if turns_off_dumping(number, (registers.rdi, registers.rsi)):
        SystemCall(tracee, registers, tracee.pid).skip(0)
        return None
    if number in (_CLONE, _CLONE3):
        flags = registers.rdi if number == _CLONE else tracee.word(registers.rdi)
        return None if flags & _IS_THREAD else "tried to start a process, which is not allowed on generated arguments"
    if number in _EXITS:
        return f"exited with status {registers.rdi & 0xFF}"
    if number in _SIGNALS:
        return "aborted"
    return f"tried system call {number}, which is not allowed on generated arguments"


def written(tracee: Tracee, registers: Registers) -> bytes:
    """What the system call is about to write."""
    pieces = [(registers.rsi, registers.rdx)] if registers.orig_rax == _WRITE else []
    if registers.orig_rax == _WRITEV:
        vectors = tracee.read(registers.rsi, 16 * min(registers.rdx, _MOST_PIECES))
        pieces += struct.iter_unpack("<QQ", vectors[: len(vectors) & -16])
    return b"".join(tracee.read(address, min(size, _MOST_BYTES)) for address, size in pieces)
