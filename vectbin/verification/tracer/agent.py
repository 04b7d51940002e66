"""Where the recorder lives in a traced process. The addresses are the same in every process.

Its code uses only relative addresses, so each further thread that is recorded gets a copy at a multiple of `SPACING`.
"""

import mmap
from functools import cache

from vectbin.emit.assembler import Assembled, assemble, stub_source
from vectbin.support import cpu
from vectbin.verification.tracer.ptrace import Tracee

CODE = 0x2000_0000_0000
CODE_SIZE = 1 << 28
DATA = CODE + CODE_SIZE
SPACING = 2 * CODE_SIZE

# The tracer sets the first three together, and the two cursors.
NEXT, STOP, STOP_RSP, BLOCK_CURSOR, WORD_CURSOR = range(DATA, DATA + 40, 8)
LEAVING, TARGET, BORROWED, SECOND_BORROWED, KEPT_ADDRESS, SAVED = range(DATA + 64, DATA + 112, 8)
ERRNO_AT, HEAP_USED = DATA + 0xF0, DATA + 0xF8
RESULTS, FLOATS = DATA + 0x100, DATA + 0x400
XMM0 = 160
"""Its offset in FLOATS, an image for fxrstor."""
RECORD = DATA + 0x1000
WORD_BITS = 10
MOST_WORDS = (1 << WORD_BITS) - 1
"""In one block's record."""

TABLE = DATA + 0x4000
TABLE_BITS = 19
HASH_FACTOR = 0x9E3779B97F4A7C15
BLOCKS = TABLE + (4 << TABLE_BITS)
BLOCKS_END = BLOCKS + (1 << 19)
WORDS = BLOCKS_END + 0x1000
WORDS_END = WORDS + (1 << 22)
_DATA_END = WORDS_END + 0x4000

HEAP, HEAP_BITS = 0x20E0_0000_0000, 32
ALLOCATOR = ("malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc", "posix_memalign")
"""The functions that stubs/verify/heap.s stands in for."""

MOST_ARGUMENTS = 16
END_STEP, COPY_STEP, FILL_STEP, HASH_STEP = range(4)
STEP_BYTES = 8 + 8 * MOST_ARGUMENTS

_MMAP = 9
_FIXED_NO_REPLACE, _NO_RESERVE = 0x100000, 0x4000
_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _FIXED_NO_REPLACE | _NO_RESERVE
_SYSCALL_THEN_INT3 = b"\x0f\x05\xcc"
_VARIABLES = """NEXT STOP STOP_RSP BLOCK_CURSOR WORD_CURSOR LEAVING TARGET SAVED RECORD RESULTS FLOATS ERRNO_AT
    HEAP_USED TABLE BLOCKS_END WORDS_END"""
"""The stubs have these names in lower case, and the constants' as they are."""
_CONSTANTS = """MOST_WORDS TABLE_BITS HASH_FACTOR MOST_ARGUMENTS END_STEP COPY_STEP FILL_STEP HASH_STEP STEP_BYTES
    HEAP HEAP_BITS"""


@cache
def assembled() -> Assembled:
    lines = [f".set {name.lower()}, origin + {globals()[name] - CODE:#x}" for name in _VARIABLES.split()]
    lines += [f".set {name}, {globals()[name]:#x}" for name in _CONSTANTS.split()]
    lines += [f".set VECTOR_BYTES, {cpu.vector_bytes()}"]
    return assemble("\n".join(["origin:", *lines, stub_source("verify/agent.s"), stub_source("verify/heap.s")]))


def label(name: str) -> int:
    return CODE + assembled().labels[name]


def install(tracee: Tracee) -> None:
    # The first call has to borrow the bytes where the process has stopped.
    at = tracee.registers().rip
    borrowed = tracee.read(at, len(_SYSCALL_THEN_INT3))
    tracee.write(at, _SYSCALL_THEN_INT3)
    tracee.system_call(at, _MMAP, CODE, CODE_SIZE, mmap.PROT_READ | mmap.PROT_EXEC, _FLAGS, -1, 0)
    tracee.write(at, borrowed)
    tracee.write(CODE, assembled().code)
    reserve(tracee, DATA, _DATA_END - DATA)


def install_copy(tracee: Tracee, last: int) -> int:
    """At the first free place after the copy with that shift. Returns its own."""
    shift = last + SPACING
    for mapping in tracee.mappings():
        while mapping.start < CODE + shift + SPACING and CODE + shift < mapping.end:
            shift += SPACING
    system_call(tracee, _MMAP, CODE + shift, CODE_SIZE, mmap.PROT_READ | mmap.PROT_EXEC, _FLAGS, -1, 0)
    tracee.write(CODE + shift, assembled().code)
    reserve(tracee, DATA + shift, _DATA_END - DATA)
    return shift


def system_call(tracee: Tracee, number: int, *arguments: int) -> int:
    return tracee.system_call(label("system_call"), number, *arguments)


def reserve(tracee: Tracee, address: int, size: int) -> None:
    system_call(tracee, _MMAP, address, size, mmap.PROT_READ | mmap.PROT_WRITE, _FLAGS, -1, 0)
