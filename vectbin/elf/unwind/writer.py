"""Unwind tables for copied code, and one index over the old and the new."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vectbin.elf.headers import align
from vectbin.elf.layout import CopiedFrame
from vectbin.elf.unwind import cfi, encoding, lsda
from vectbin.elf.unwind.encoding import relative, sleb, uleb
from vectbin.elf.unwind.reader import FrameTable
from vectbin.errors import InternalError

_POINTER = encoding.PC_RELATIVE | encoding.SDATA4


@dataclass(frozen=True)
class UnwindTables:
    """The index (an .eh_frame_hdr), then the exception tables, then the CIEs and FDEs (an .eh_frame)."""

    data: bytes
    index_size: int
    records_offset: int


def encode_tables(old: FrameTable, copies: Sequence[CopiedFrame], address: int, repeat_old: bool) -> UnwindTables:
    """The tables as they must be stored at `address`.

    Debuggers ignore the index and read one section, so with `repeat_old` the records cover the old code too.
    The index leads to the old records either way.
    """
    index_size = 12 + 8 * (len(old) + len(copies))
    out = bytearray(index_size)
    exception_tables = []
    for copy in copies:
        table = _moved_exceptions(copy, old)
        exception_tables.append(address + len(out) if table else 0)
        if table:
            out += lsda.encode(table, address + len(out), copy.start)
            out += bytes(-len(out) % 4)
    out += bytes(-len(out) % 8)

    records = address + len(out)
    entries = [(frame.start, frame.address) for frame in old]
    commons: dict[cfi.Common, int] = {}

    def add(common: cfi.Common, start: int, end: int, exception_table: int, instructions: bytes) -> int:
        if common not in commons:
            commons[common] = address + len(out)
            out.extend(_cie(common, commons[common]))
        at = address + len(out)
        body = struct.pack("<I", at + 4 - commons[common]) + relative(start, at + 8)
        body += struct.pack("<IB", end - start, 4) + relative(exception_table, at + 17)
        out.extend(_record(body + instructions))
        return at

    for frame in old if repeat_old else ():
        add(frame.common, frame.start, frame.end, frame.lsda_address, frame.instructions)
    for copy, exception_table in zip(copies, exception_tables, strict=True):
        common = replace(copy.original.common, code_factor=cfi.CODE_FACTOR, data_factor=cfi.DATA_FACTOR)
        common = replace(common, instructions=cfi.initial_instructions())
        rows = cfi.encode((row for row in copy.rows if row[0] < copy.end), copy.start)
        entries.append((copy.start, add(common, copy.start, copy.end, exception_table, rows)))
    out += bytes(8)  # a terminator, padded to keep what follows aligned

    index = bytearray([1, _POINTER, encoding.UDATA4, encoding.DATA_RELATIVE | encoding.SDATA4])
    index += relative(old.eh_frame_address or records, address + 4) + struct.pack("<I", len(entries))
    for start, entry in sorted(entries):
        index += struct.pack("<ii", start - address, entry - address)
    out[:index_size] = index
    return UnwindTables(bytes(out), index_size, records - address)


def _moved_exceptions(copy: CopiedFrame, old: FrameTable) -> lsda.ExceptionTable | None:
    table = copy.original.exceptions
    sites: list[lsda.CallSite] = []
    for start, end, origin in _spans(copy):
        if copy.original.start <= origin < copy.original.end:
            site = table.site_at(origin) if table else None
        else:
            # Actions and types belong to one table, so another function's handlers cannot be carried over.
            other = old.at(origin)
            if other and other.landing_pad(origin) is not None:
                raise InternalError(f"the copy at {copy.start:#x} holds {origin:#x}, which has another frame's handler")
            site = lsda.CallSite(start, end, None, 0)
        # A gap stays a gap: to C++ it means that an exception here ends the program.
        if site is None:
            continue
        pad = None if site.pad is None else copy.pads.get(site.pad, site.pad)
        if sites and (sites[-1].end, sites[-1].pad, sites[-1].action) == (start, pad, site.action):
            start = sites.pop().start
        sites.append(lsda.CallSite(start, end, pad, site.action))
    return replace(table, sites=tuple(sites)) if table else None


def _spans(copy: CopiedFrame) -> Iterator[tuple[int, int, int]]:
    ends = [*(start for start, _ in copy.origins[1:]), copy.end]
    for (start, origin), end in zip(copy.origins, ends, strict=False):
        if start < end:
            yield start, end, origin


def _cie(common: cfi.Common, address: int) -> bytes:
    letters = b"z" + (b"P" if common.personality else b"") + b"LR" + (b"S" if common.is_signal_frame else b"")
    body = bytes(4) + b"\1" + letters + b"\0" + uleb(common.code_factor) + sleb(common.data_factor)
    body += bytes([common.return_register & 0xFF, 7 if common.personality else 2])  # then the augmentation's size
    if common.personality:
        body += bytes([common.personality.encoding])
        body += relative(common.personality.address, address + 4 + len(body))
    return _record(body + bytes([_POINTER, _POINTER]) + common.instructions)


def _record(body: bytes) -> bytes:
    size = align(4 + len(body), 8) - 4
    return struct.pack("<I", size) + body.ljust(size, b"\0")
