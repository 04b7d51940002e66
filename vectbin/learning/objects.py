"""The object that an address of a process lies in. Its allocation may be long past, so it is told from memory alone."""

import struct

from vectbin.verification.tracer.ptrace import Tracee

_HEADER, _FLAGS, _IS_MAPPED = 16, 7, 2
"""Of a chunk of glibc's allocator, whose second word is its size and three flags."""
_LARGEST_HEAP = 1 << 26
_FIRST_IN_THREADS_HEAP = range(0x30, 0x1000, _HEADER)


def allocation_at(thread: Tracee, address: int) -> range | None:
    """The bytes that `malloc` gave out, if its chunks lead there."""
    mapping = next((x for x in thread.mappings() if x.start <= address < x.end), None)
    if mapping is None or mapping.path not in ("", "[heap]") or address - mapping.start > _LARGEST_HEAP:
        return None
    heap, offset = thread.read(mapping.start, address - mapping.start + _HEADER), address - mapping.start
    # A thread's heap starts with a header, and perhaps with its arena.
    is_threads = not mapping.path and mapping.start % _LARGEST_HEAP == 0
    for first in _FIRST_IN_THREADS_HEAP if is_threads else (0,):
        if chunk := _chunk_at(heap, first, offset, mapping.end - mapping.start):
            return range(mapping.start + chunk.start, mapping.start + chunk.stop)
    return None


def data_at(thread: Tracee, address: int) -> range | None:
    """The segment of another module that holds it."""
    return next((range(x.start, x.end) for x in thread.mappings() if x.start <= address < x.end and x.is_file), None)


def _chunk_at(heap: bytes, at: int, offset: int, end: int) -> range | None:
    while at + _HEADER <= min(offset, len(heap)):
        (word,) = struct.unpack_from("<Q", heap, at + 8)
        size = word & ~_FLAGS
        if size < 2 * _HEADER or size % _HEADER or at + size > end:
            return None
        # It may use the first word of the next one.
        if offset < (stop := at + size + 8 * (not word & _IS_MAPPED)):
            return range(at + _HEADER, stop)
        at += size
    return None
