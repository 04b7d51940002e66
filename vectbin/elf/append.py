"""Adds segments and sections after the end of a file.

LIEF's builder cannot do this: each of its ways to lengthen the program header table moves addresses or breaks some
files (`tests/elf/test_lief_faults.py`). Here the table grows in the first of these ways that the file allows:

1. In place, over what only the loader reads (`room.py`). If that is little, it makes do with fewer entries.
2. In a new first page, below a program that has fixed addresses.
3. In a segment of its own at the end. The file is padded until the table's offset is its distance from the ELF header.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from vectbin.elf import headers as elf
from vectbin.elf import notes
from vectbin.elf.headers import PAGE, SYMBOL, Headers, ProgramHeader, SectionHeader, align
from vectbin.elf.room import SIZE_TAGS, SLIDING, HeaderRoom, find_room
from vectbin.elf.unwind.writer import UnwindTables
from vectbin.errors import InputError

_MAX_PADDING = 256 << 20
_LOWEST_ADDRESS = 0x10000  # the usual vm.mmap_min_addr
_HEADER_SIZE, _ENTRY_SIZE = elf.FileHeader.FORMAT.size, ProgramHeader.FORMAT.size
_LATER_ENTRIES = 4  # each run of patchelf adds one, and moves even code out of its way
_GLOBAL_FUNCTION, _HIDDEN = 0x12, 2


class Appender:
    def __init__(self, old: Headers) -> None:
        self._old = old
        self._out = bytearray(old.data)
        self._programs = [replace(program) for program in old.programs]
        self._sections = [replace(section) for section in self._old.sections]
        self._names_index = self._old.file.names_index
        self._names = bytearray(self._old.contents(self._sections[self._names_index]) if self._sections else b"")
        self._loads: list[ProgramHeader] = []
        self._tables: dict[int, bytes] = {}
        self._unloaded: list[tuple[SectionHeader, bytearray]] = []
        """New contents of sections, which follow the last segment."""

    def add_segment(self, name: str, address: int, flags: int, contents: bytes) -> None:
        """Add a page-aligned segment, with a section over it so that strip keeps it.

        Segments must come in the order of their addresses, which llvm-strip takes to be their order in the file.
        """
        # The program headers may follow it, and they must be aligned.
        contents = contents.ljust(align(len(contents), 8), b"\xcc" if flags & elf.PF_X else b"\0")
        self._cover(name, elf.SHT_PROGBITS, self._load(address, flags, contents), 64)

    def add_zeros(self, name: str, stop: int) -> None:
        """Lengthen the last segment in memory alone, up to an address."""
        load = self._loads[-1]
        self._cover(name, elf.SHT_NOBITS, _part(load, elf.PT_LOAD, load.size, stop - load.address - load.size), 8)
        load.size = stop - load.address

    def add_unwind_tables(self, address: int, tables: UnwindTables) -> None:
        load = self._load(address, elf.PF_R, tables.data)
        self._programs = [program for program in self._programs if program.type != elf.PT_GNU_EH_FRAME]
        self._programs.append(_part(load, elf.PT_GNU_EH_FRAME, 0, tables.index_size))
        # Debuggers and profilers look for these two by name.
        for section, old in zip(self._sections, self._old.sections, strict=False):
            if (name := self._old.section_name(old)) in (".eh_frame", ".eh_frame_hdr"):
                section.name = self._name(f".vectbin.old{name}")
        # GNU strip empties PT_GNU_EH_FRAME unless a whole section lies inside it.
        cuts = pairwise((0, tables.index_size, tables.records_offset, load.size))
        for name, (start, end) in zip((".eh_frame_hdr", ".vectbin.except_table", ".eh_frame"), cuts, strict=True):
            if start < end:
                self._cover(name, elf.SHT_PROGBITS, _part(load, elf.PT_LOAD, start, end - start), 4)

    def replace_table(self, tag: int, contents: bytes) -> None:
        """Give a dynamic tag a new table."""
        self._tables[tag] = contents

    def add_symbols(self, section: int, functions: Sequence[tuple[str, int, int]]) -> None:
        """Put (name, address, size) into .symtab, which is made if the file has none."""
        table = next((header for header in self._sections if header.type == elf.SHT_SYMTAB), None)
        if table is None:
            # Some tools ignore .dynsym once there is a .symtab, so the new table starts as a copy of it.
            source = next((header for header in self._sections if header.type == elf.SHT_DYNSYM), None)
            link, info = len(self._sections) + 1, source.info if source else 1
            table = SectionHeader(self._name(".symtab"), elf.SHT_SYMTAB, 0, 0, 0, 0, link, info, 8, SYMBOL.size)
            self._sections += [table, SectionHeader(self._name(".strtab"), elf.SHT_STRTAB, 0, 0, 0, 0)]
        else:
            source = table
        symbols = bytearray(self._old.contents(source) if source else bytes(SYMBOL.size))
        strings = bytearray(self._old.contents(self._sections[source.link]) if source else b"\0")
        if table.link == self._names_index:
            strings = self._names
        for name, address, size in functions:
            # Local symbols must come first, and renumbering the others would break what refers to them.
            symbols += SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, _HIDDEN, section, address, size)
            strings += name.encode() + b"\0"
        self._unloaded += [(table, symbols), (self._sections[table.link], strings)]

    def finish(self, trailer: bytes) -> bytes:
        """`trailer` is what followed the old file's ELF contents. A program may seek it from either end."""
        added = {".note.vectbin": notes.pack(notes.MARK)}
        if notes.read_build_id(self._old) is None:
            added[".note.gnu.build-id"] = notes.pack(notes.BUILD_ID, bytes(notes.BUILD_ID_SIZE))
        table = self._add_program_headers(added, may_shift=not trailer)
        header = replace(self._old.file, program_offset=table.offset, program_count=table.size // _ENTRY_SIZE)
        if self._sections:
            for section, contents in (*self._unloaded, (self._sections[self._names_index], self._names)):
                section.offset, section.size = self._store(contents), len(contents)
            header.section_offset = self._store(b"".join(section.pack() for section in self._sections))
            header.section_count = len(self._sections)
        self._out[: header.FORMAT.size] = header.pack()
        return notes.with_own_build_id(bytes(self._out) + trailer)

    def _add_program_headers(self, added_notes: Mapping[str, bytes], may_shift: bool) -> ProgramHeader:
        # The new notes take a PT_NOTE, and a segment if there are no unwind tables for them to follow.
        entries = len(self._programs) + len(self._loads) + 1 + (self._loads[-1].flags != elf.PF_R)
        first = self._programs[self._old.programs.index(self._old.loads[0])]
        room = find_room(self._old, entries) if find_room(self._old, entries + _LATER_ENTRIES) else None
        may_shift &= self._old.file.type == elf.ET_EXEC and not first.offset and first.address > _LOWEST_ADDRESS
        optional = [] if self._old.program(elf.PT_INTERP) else [p for p in self._programs if p.type == elf.PT_PHDR]
        tight = None if room or may_shift else find_room(self._old, entries - 2 - len(optional))
        room = room or tight
        self._move_tables((room.tables if room else {}) | self._tables)
        appended = None if room or may_shift else self._add_last_segment(first)
        note = self._add_notes(added_notes)
        if tight:
            # Sections still lead to the notes, and the read-only bytes join the code.
            self._programs = [program for program in self._programs if program not in optional]
            last, code = self._loads.pop(), self._loads[-1]
            code.size = code.file_size = last.address + last.size - code.address
        else:
            self._programs.append(note)
        size = (len(self._programs) + len(self._loads)) * _ENTRY_SIZE
        if room:
            self._clear(room, first)
        elif may_shift:
            self._add_first_page(first, entries)

        table = appended or _part(first, elf.PT_PHDR, _HEADER_SIZE, size)
        table.flags, table.alignment = elf.PF_R, 8
        programs = [table if program.type == elf.PT_PHDR else program for program in self._programs]
        after = 1 + max(number for number, program in enumerate(programs) if program.type == elf.PT_LOAD)
        programs[after:after] = self._loads
        self._out[table.offset : table.offset + table.size] = b"".join(program.pack() for program in programs)
        return table

    def _move_tables(self, tables: Mapping[int, bytes]) -> None:
        """Their sections move too: patchelf sets each tag anew from the section."""
        dynamic, values = self._old.dynamic, {}
        for tag, contents in tables.items():
            place = self._extend(contents, 8)
            values[tag] = place.address
            values |= {SIZE_TAGS[tag]: place.size} if tag in SIZE_TAGS else {}
            values |= {elf.DT_STRSZ: place.size} if tag == elf.DT_STRTAB and tag in self._tables else {}
            for section in self._sections:
                if section.flags & elf.SHF_ALLOC and section.size and section.address == dynamic[tag]:
                    section.address, section.offset, section.size = place.address, place.offset, place.size
        if program := self._old.program(elf.PT_DYNAMIC):
            for number, (tag, value) in enumerate(self._old.dynamic_entries()):
                at = self._old.offset_of(program.address + 16 * number + 8, 8)
                if at is not None:
                    struct.pack_into("<Q", self._out, at, values.get(tag, value))

    def _add_notes(self, added: Mapping[str, bytes]) -> ProgramHeader:
        """They end the last segment, where `record.py` adds one more."""
        whole, start = replace(self._extend(b"".join(added.values()), 4), type=elf.PT_NOTE), 0
        for name, contents in added.items():
            self._cover(name, elf.SHT_NOTE, _part(whole, elf.PT_NOTE, start, len(contents)), 4)
            start += len(contents)
        return whole

    def _clear(self, room: HeaderRoom, first: ProgramHeader) -> None:
        start, stop = room.sliding.start, room.sliding.stop
        self._out[start + room.distance : stop + room.distance] = self._out[start:stop]
        for program in self._programs:
            if program.type in SLIDING and program.offset in room.sliding:
                program.offset += room.distance
                program.address = program.physical_address = program.address + room.distance
        for section in self._sections:
            if section.offset in room.sliding:
                section.offset += room.distance
                section.address += room.distance if section.flags & elf.SHF_ALLOC else 0
        first.file_size, first.size = max(first.file_size, room.end), max(first.size, room.end)
        if room.vacated and self._old.file.type == elf.ET_EXEC:
            self._reserve(first, room.vacated.start, len(room.vacated))

    def _reserve(self, load: ProgramHeader, start: int, size: int) -> None:
        """Cover a gap. strip would clear or close it, and patchelf would put a program's .dynamic there, read-only."""
        self._cover(".vectbin.spare", elf.SHT_PROGBITS, _part(load, elf.PT_LOAD, start, size), 1)

    def _add_first_page(self, first: ProgramHeader, entries: int) -> None:
        """The old ELF header stays at `__ehdr_start`, and leads to the new table by a negative offset."""
        old = replace(self._old.file, program_offset=(_HEADER_SIZE - PAGE) % (1 << 64), program_count=entries)
        self._out[:_HEADER_SIZE] = bytes(PAGE) + old.pack()
        for section in self._sections[1:]:
            section.offset += PAGE
        for program in (*self._programs, *self._loads):
            program.offset += PAGE if program.size and program is not first else 0
            program.alignment = min(program.alignment, PAGE) if program.type == elf.PT_LOAD else program.alignment
        first.address = first.physical_address = first.address - PAGE
        first.file_size, first.size = first.file_size + PAGE, first.size + PAGE
        end = _HEADER_SIZE + entries * _ENTRY_SIZE
        self._reserve(first, end, PAGE + _HEADER_SIZE - end)

    def _add_last_segment(self, first: ProgramHeader) -> ProgramHeader:
        # A library gets PT_PHDR too, so that the loader need not guess which mapping of that page holds the table.
        if not any(program.type == elf.PT_PHDR for program in self._programs):
            self._programs.insert(0, _part(first, elf.PT_PHDR, 0, 0))
        size = (len(self._programs) + len(self._loads) + 2) * _ENTRY_SIZE  # and its own PT_LOAD and the new PT_NOTE
        # GNU strip puts the table directly after the previous segment in the file, and can keep its address only
        # if that is the same place in a page.
        address = self._loads[-1].address + self._loads[-1].size + PAGE
        padding = address - (first.address - first.offset) - len(self._out)
        if padding > _MAX_PADDING:
            raise InputError(
                f"has no room for more program headers, and appending them takes {padding >> 20:,} MiB of padding, "
                f"past the limit of {_MAX_PADDING >> 20}"
            )
        self._out += bytes(max(padding, 0))
        return _part(self._load(address, elf.PF_R, bytes(size)), elf.PT_PHDR, 0, size)

    def _extend(self, contents: bytes, alignment: int) -> ProgramHeader:
        """Add read-only bytes. The last segment must still end the file."""
        load = self._loads[-1]
        if load.flags != elf.PF_R:
            load = self._load(align(load.address + load.size), elf.PF_R, b"")
        start = align(load.size, alignment)
        self._out += bytes(start - load.size) + contents
        load.size = load.file_size = start + len(contents)
        return _part(load, elf.PT_LOAD, start, len(contents))

    def _load(self, address: int, flags: int, contents: bytes) -> ProgramHeader:
        self._out += bytes((address - len(self._out)) % PAGE)
        load = ProgramHeader(elf.PT_LOAD, flags, len(self._out), address, address, len(contents), len(contents), PAGE)
        self._out += contents
        self._loads.append(load)
        return load

    def _store(self, contents: bytes | bytearray) -> int:
        offset = align(len(self._out), 8)
        self._out += bytes(offset - len(self._out)) + contents
        return offset

    def _name(self, name: str) -> int:
        offset = len(self._names)
        self._names += name.encode() + b"\0"
        return offset

    def _cover(self, name: str, kind: int, program: ProgramHeader, alignment: int) -> None:
        # A file without sections gets none: a table of ours alone would tell tools that there is no other code.
        if not self._sections:
            return
        flags = elf.SHF_ALLOC
        flags |= elf.SHF_WRITE if program.flags & elf.PF_W else 0
        flags |= elf.SHF_EXECINSTR if program.flags & elf.PF_X else 0
        self._sections.append(
            SectionHeader(self._name(name), kind, flags, program.address, program.offset, program.size, 0, 0, alignment)
        )


def _part(load: ProgramHeader, kind: int, start: int, size: int) -> ProgramHeader:
    address = load.address + start
    return ProgramHeader(kind, load.flags, load.offset + start, address, address, size, size, 4)
