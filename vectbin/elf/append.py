"""Adds segments and sections after the end of a file.

LIEF makes room for more program headers by moving the whole file up, or by giving up a note. Here the table
itself moves, into a segment of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from vectbin.elf import headers as elf
from vectbin.elf import notes
from vectbin.elf.eh_frame import UnwindTables
from vectbin.elf.headers import PAGE, SYMBOL, Headers, ProgramHeader, SectionHeader, align

# A program with a larger .bss is not worth a file of that size.
_MAX_PADDING = 16 << 20
_ENTRY_SIZE = ProgramHeader.FORMAT.size
_GLOBAL_FUNCTION, _HIDDEN = 0x12, 2


class Appender:
    def __init__(self, data: bytes) -> None:
        self._old = Headers(data)
        self._out = bytearray(data)
        self._sections = [replace(section) for section in self._old.sections]
        self._names_index = self._old.file.names_index
        self._names = bytearray(self._old.contents(self._sections[self._names_index]) if self._sections else b"")
        self._loads: list[ProgramHeader] = []
        self._index: ProgramHeader | None = None

    def add_segment(self, name: str, address: int, flags: int, contents: bytes) -> None:
        """Add a page-aligned segment, with a section over it so that strip keeps it.

        Segments must come in the order of their addresses, which llvm-strip takes to be their order in the file.
        """
        # The program headers may follow it, and they must be aligned.
        contents = contents.ljust(align(len(contents), 8), b"\xcc" if flags & elf.PF_X else b"\0")
        self._cover(name, elf.SHT_PROGBITS, self._load(address, flags, contents), 64)

    def add_unwind_tables(self, address: int, tables: UnwindTables) -> None:
        load = self._load(address, elf.PF_R, tables.data)
        self._index = _part(load, elf.PT_GNU_EH_FRAME, 0, tables.index_size)
        # Debuggers and profilers look for these two by name.
        for section, old in zip(self._sections, self._old.sections, strict=False):
            if (name := self._old.section_name(old)) in (".eh_frame", ".eh_frame_hdr"):
                section.name = self._name(f".vectbin.old{name}")
        # GNU strip empties PT_GNU_EH_FRAME unless a whole section lies inside it.
        cuts = pairwise((0, tables.index_size, tables.records_offset, load.size))
        for name, (start, end) in zip((".eh_frame_hdr", ".vectbin.except_table", ".eh_frame"), cuts, strict=True):
            if start < end:
                self._cover(name, elf.SHT_PROGBITS, _part(load, elf.PT_LOAD, start, end - start), 4)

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
        self._refill(table, symbols)
        self._refill(self._sections[table.link], strings)

    def finish(self, trailer: bytes) -> bytes:
        """`trailer` is what followed the old file's ELF contents. A program may seek it from either end."""
        added = {".note.vectbin": notes.pack(notes.MARK)}
        if notes.read_build_id(self._old) is None:
            added[".note.gnu.build-id"] = notes.pack(notes.BUILD_ID, bytes(notes.BUILD_ID_SIZE))
        table = self._add_program_headers(added)
        header = replace(self._old.file, program_offset=table.offset, program_count=table.size // _ENTRY_SIZE)
        if self._sections:
            self._refill(self._sections[self._names_index], self._names)
            header.section_offset = self._store(b"".join(section.pack() for section in self._sections))
            header.section_count = len(self._sections)
        self._out[: header.FORMAT.size] = header.pack()
        return notes.with_own_build_id(bytes(self._out) + trailer)

    def _add_program_headers(self, added_notes: Mapping[str, bytes]) -> ProgramHeader:
        replaced = (elf.PT_PHDR, elf.PT_GNU_EH_FRAME) if self._index else (elf.PT_PHDR,)
        kept = [program for program in self._old.programs if program.type not in replaced]
        index = [self._index] if self._index else []
        loads = self._loads.copy()
        size = (len(kept) + len(index) + len(loads) + 3) * _ENTRY_SIZE  # and its own PT_PHDR, PT_LOAD and PT_NOTE

        # GNU strip puts the table directly after the previous segment in the file, and can keep its address only
        # if that is the same place in a page.
        address = loads[-1].address + loads[-1].size + PAGE
        # Linux before 5.18 and qemu-user tell a program that its table is at its base plus the table's offset.
        first = self._old.loads[0]
        padding = address - (first.address - first.offset) - len(self._out)
        if self._old.file.entry and 0 <= padding <= _MAX_PADDING:
            self._out += bytes(padding)
        load = self._load(address, elf.PF_R, bytes(size) + b"".join(added_notes.values()))
        note, start = _part(load, elf.PT_NOTE, size, load.size - size), size
        for name, contents in added_notes.items():
            self._cover(name, elf.SHT_NOTE, _part(load, elf.PT_NOTE, start, len(contents)), 4)
            start += len(contents)

        # Libraries get PT_PHDR too, so that the loader need not guess which mapping of that page holds the table.
        table = replace(_part(load, elf.PT_PHDR, 0, size), alignment=8)
        after = 1 + max(number for number, program in enumerate(kept) if program.type == elf.PT_LOAD)
        programs = [table, *kept[:after], *loads, load, *kept[after:], note, *index]
        self._out[table.offset : table.offset + size] = b"".join(program.pack() for program in programs)
        return table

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

    def _refill(self, section: SectionHeader, contents: bytearray) -> None:
        section.offset, section.size = self._store(contents), len(contents)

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
