"""A file's unwind tables. Rows and exception tables are decoded on first use, since most are never needed."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from vectbin.elf import limits
from vectbin.elf.headers import ET_EXEC, PT_GNU_EH_FRAME, SHT_NOBITS, Headers
from vectbin.elf.unwind import cfi, encoding, lsda
from vectbin.elf.unwind.encoding import Cursor, corrupt
from vectbin.elf.unwind.row import UnwindState
from vectbin.errors import InputError

_FIRST_CIE = re.compile(rb"[\x10-\x40]\0{7}\x01z[PLRS]{1,4}\0\x01\x78\x10")
_MAX_CANDIDATES = 16


@dataclass(frozen=True)
class UnwindFrame:
    """The code that one FDE describes: a function, or a part that the compiler split from one."""

    start: int
    end: int
    address: int = field(repr=False)  # of the FDE
    common: cfi.Common = field(repr=False, compare=False)
    instructions: bytes = field(repr=False, compare=False)
    lsda_address: int = field(repr=False, compare=False)
    _table: "FrameTable" = field(repr=False, compare=False)

    @cached_property
    def rows(self) -> list[cfi.Row]:
        return cfi.decode(self.common, self.instructions, self.start)

    @cached_property
    def exceptions(self) -> lsda.ExceptionTable | None:
        return self._table.exceptions(self) if self.lsda_address else None

    def state_at(self, address: int) -> UnwindState:
        """The state before the instruction at `address` runs."""
        return self.rows[max(bisect_right(self.rows, address, key=lambda row: row[0]) - 1, 0)][1]

    def landing_pad(self, address: int) -> int | None:
        """Where this function resumes if the call at `address` throws."""
        site = self.exceptions.site_at(address) if self.exceptions else None
        return site.pad if site else None


class FrameTable:
    """The frames that the run-time unwinder can find, in order of address."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._commons: dict[int, cfi.Common] = {}
        self.eh_frame_address: int | None = None
        frames = (self._frame(address) for address in self._entries())
        self._frames = sorted((frame for frame in frames if frame.end > frame.start), key=lambda frame: frame.start)
        self._starts = [frame.start for frame in self._frames]

    @staticmethod
    def joined(tables: Sequence["FrameTable"]) -> "FrameTable":
        """For lookups in several files, given in the order of their addresses."""
        whole = copy(tables[0])
        whole._frames = [frame for table in tables for frame in table]
        whole._starts = [frame.start for frame in whole._frames]
        return whole

    def __iter__(self) -> Iterator[UnwindFrame]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    def at(self, address: int) -> UnwindFrame | None:
        index = bisect_right(self._starts, address)
        return self._frames[index - 1] if index and address < self._frames[index - 1].end else None

    def exceptions(self, frame: UnwindFrame) -> lsda.ExceptionTable:
        following = self._exception_tables[bisect_right(self._exception_tables, frame.lsda_address)]
        return lsda.decode(self._headers, frame.lsda_address, frame.start, following)

    @cached_property
    def _exception_tables(self) -> list[int]:
        return sorted({1 << 64, *(frame.lsda_address for frame in self._frames)})

    def _entries(self) -> list[int]:
        """The address of every FDE."""
        index = self._headers.program(PT_GNU_EH_FRAME)
        if index is None:
            section = self._headers.section(".eh_frame")
            if not self._headers.sections and self._headers.file.type == ET_EXEC:
                return self._search()
            if section is None or section.type == SHT_NOBITS or not section.size:
                return []
            self.eh_frame_address = section.address
            return _walk(Cursor.at(self._headers, section.address).split(section.size), to_terminator=False)

        cursor = Cursor.at(self._headers, index.address)
        version, pointer_encoding, count_encoding, table_encoding = cursor.take(4)
        if version != 1:
            raise corrupt(f"unknown .eh_frame_hdr version {version}")
        self.eh_frame_address = cursor.location(pointer_encoding, index.address)
        if encoding.OMITTED in (count_encoding, table_encoding):
            if self._headers.offset_of(self.eh_frame_address) is None:
                return []
            return _walk(Cursor.at(self._headers, self.eh_frame_address), to_terminator=True)
        count = cursor.number(count_encoding)
        limits.check(count, limits.MAX_UNWIND_ENTRIES, "unwind entries")
        return [cursor.location(table_encoding, index.address) for _ in range(2 * count)][1::2]

    def _search(self) -> list[int]:
        """A static program tells the unwinder itself where its tables are, so without sections no header does."""
        for load in self._headers.loads:
            found = _FIRST_CIE.finditer(self._headers.data, load.offset, load.offset + load.file_size)
            for match in islice(found, _MAX_CANDIDATES):
                address = load.address + match.start() - load.offset
                with suppress(InputError):
                    entries = _walk(Cursor.at(self._headers, address), to_terminator=True)
                    if [self._frame(entry) for entry in entries]:
                        self.eh_frame_address = address
                        return entries
        return []

    def _frame(self, address: int) -> UnwindFrame:
        body = _record(Cursor.at(self._headers, address))
        common_address = body.address - body.integer(4)
        if common_address not in self._commons:
            self._commons[common_address] = _common(_record(Cursor.at(self._headers, common_address)))
        common = self._commons[common_address]
        start, size = body.location(common.address_encoding), body.number(common.address_encoding)
        table = 0
        if common.has_augmentation:
            augmentation = body.split(body.uleb())
            if common.lsda_encoding != encoding.OMITTED and not augmentation.done:
                table = augmentation.location(common.lsda_encoding)
        personality = common.personality.address if common.personality else 0
        lowest, last = self._headers.loads[0].address, self._headers.loads[-1]
        places = (start, start + size, table, personality) if start else ()
        if any(place and not lowest <= place <= last.address + last.size for place in places):
            raise corrupt(f"the entry at {address:#x} points outside the file")
        # A linker that discards a function may leave its FDE behind, with a null start.
        return UnwindFrame(start, start + size if start else 0, address, common, body.rest(), table, self)


def _record(cursor: Cursor) -> Cursor:
    """Step over a CIE or FDE and return its body."""
    size = cursor.integer(4)
    return cursor.split(cursor.integer(8) if size == 0xFFFFFFFF else size)


def _walk(cursor: Cursor, to_terminator: bool) -> list[int]:
    entries = []
    while not cursor.done:
        address, body = cursor.address, _record(cursor)
        if body.done and to_terminator:
            break
        if not body.done and body.integer(4):
            entries.append(address)
            limits.check(len(entries), limits.MAX_UNWIND_ENTRIES, "unwind entries")
    return entries


def _common(body: Cursor) -> cfi.Common:
    identifier, version = body.integer(4), body.byte()
    letters = bytes(iter(body.byte, 0)).decode("latin-1")
    if identifier or version not in (1, 3) or letters[:1] not in ("", "z"):
        raise corrupt(f"unknown kind of CIE before {body.address:#x}")
    code_factor, data_factor = body.uleb(), body.sleb()
    return_register = body.byte() if version == 1 else body.uleb()
    address_encoding, lsda_encoding, personality = encoding.ABSOLUTE, encoding.OMITTED, None
    augmentation = body.split(body.uleb() if letters else 0)
    for letter in letters[1:]:
        if letter == "R":
            address_encoding = augmentation.byte()
        elif letter == "L":
            lsda_encoding = augmentation.byte()
        elif letter == "P":
            personality = augmentation.pointer(augmentation.byte())
        elif letter != "S":
            break
    return cfi.Common(
        code_factor=code_factor,
        data_factor=data_factor,
        return_register=return_register,
        has_augmentation=bool(letters),
        address_encoding=address_encoding,
        lsda_encoding=lsda_encoding,
        personality=personality,
        is_signal_frame="S" in letters,
        instructions=body.rest(),
    )
