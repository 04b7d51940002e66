"""The ELF header and its two tables, checked before anything else is allowed to trust them."""

import os
import struct
from collections.abc import Iterator
from copy import copy
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from vectbin.errors import InputError

PAGE = 0x1000
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_RELRO, PT_GNU_PROPERTY = 0x6474E550, 0x6474E552, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 2, 3, 4, 7, 8, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
DT_NULL, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_SYMENT = 0, 2, 4, 5, 6, 7, 8, 11
DT_INIT, DT_FINI, DT_SONAME, DT_DEBUG, DT_TEXTREL, DT_JMPREL = 12, 13, 14, 21, 22, 23
DT_NEEDED, DT_STRSZ, DT_RPATH, DT_RUNPATH, DT_FLAGS, DT_RELRSZ, DT_RELR = 1, 10, 15, 29, 30, 35, 36
DT_GNU_HASH, DT_RELACOUNT, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF9, 0x6FFFFFFB
DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
DF_TEXTREL, DF_1_PIE = 4, 0x8000000
MAGIC = b"\x7fELF"
_LONGEST_PATH = 4096
_PACKAGES = {
    b"!<arch>\ndebian-binary": "a deb package",
    b"\xed\xab\xee\xdb": "an rpm package",
    b"\x1f\x8b": "a gzip archive, such as an npm tarball",
}
SPARE_TAGS = (DT_RELACOUNT, DT_SYMENT)
"""What a full dynamic table can give up: a hint, or else a size that is always 24."""

SYMBOL = struct.Struct("<IBBHQQ")  # name, type and binding, visibility, section, value, size
RELA = struct.Struct("<QQQ")  # slot, symbol and type, addend

_MAX_NAME = 256
X86_64 = 62
_MACHINES = {
    2: "SPARC", 3: "i386", 8: "MIPS", 20: "PowerPC", 21: "PowerPC64", 22: "s390", 40: "ARM", 43: "SPARC V9",
    50: "IA-64", X86_64: "x86-64", 183: "AArch64", 243: "RISC-V", 247: "BPF", 258: "LoongArch",
}  # fmt: skip


def align(value: int, alignment: int = PAGE) -> int:
    return value + -value % alignment


@dataclass
class _Record:
    FORMAT: ClassVar[struct.Struct]

    @classmethod
    def unpack(cls, data: bytes, offset: int) -> Self:
        return cls(*cls.FORMAT.unpack_from(data, offset))

    def pack(self) -> bytes:
        return self.FORMAT.pack(*astuple(self))


@dataclass
class FileHeader(_Record):
    FORMAT = struct.Struct("<16sHHIQQQIHHHHHH")
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    program_offset: int
    section_offset: int
    flags: int
    size: int
    program_size: int
    program_count: int
    section_size: int
    section_count: int
    names_index: int


@dataclass
class ProgramHeader(_Record):
    FORMAT = struct.Struct("<IIQQQQQQ")
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


@dataclass
class SectionHeader(_Record):
    FORMAT = struct.Struct("<IIQQQQIIQQ")
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0


class Headers:
    """The headers of an x86-64 executable or shared object. Any other file raises InputError."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.file = _file_header(data)
        self.programs = self._program_headers()
        self.loads = [program for program in self.programs if program.type == PT_LOAD and program.size]
        self._check_loads()
        self.sections = self._section_headers()

    def moved(self, base: int) -> "Headers":
        """The same, for reading the file at addresses that are higher by `base`."""
        moved = copy(self)
        moved.dynamic = {DT_STRTAB: base + self.dynamic[DT_STRTAB]} if DT_STRTAB in self.dynamic else {}
        moved.programs, moved.loads = (
            [replace(x, address=base + x.address) for x in xs] for xs in (self.programs, self.loads)
        )
        moved.sections = [replace(section, address=base + section.address) for section in self.sections]
        return moved

    def program(self, kind: int) -> ProgramHeader | None:
        return next((program for program in self.programs if program.type == kind and program.size), None)

    def section(self, name: str) -> SectionHeader | None:
        return next((section for section in self.sections if self.section_name(section) == name), None)

    def section_name(self, section: SectionHeader) -> str:
        table = self.sections[self.file.names_index]
        start, end = table.offset + section.name, table.offset + table.size
        return self.data[start : min(start + _MAX_NAME, end)].partition(b"\0")[0].decode(errors="replace")

    def trailer(self) -> bytes:
        """What follows all that the headers describe, such as a signature or an archive. Padding does not count."""
        file = self.file
        ends = [file.program_offset + len(self.programs) * file.program_size]
        ends += [program.offset + program.file_size for program in self.programs]
        ends += [section.offset + section.size for section in self.sections if section.type != SHT_NOBITS]
        ends += [file.section_offset + len(self.sections) * file.section_size] if self.sections else []
        rest = self.data[max(ends) :]
        return rest if rest.strip(b"\0") else b""

    def contents(self, section: SectionHeader) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def offset_of(self, address: int, size: int = 1) -> int | None:
        """Where the file holds these bytes, if it holds all of them."""
        for load in self.loads:
            if load.address <= address and address + size <= load.address + load.file_size:
                return load.offset + address - load.address
        return None

    def read(self, address: int, size: int) -> bytes:
        for load in self.loads:
            skipped = address - load.address
            if 0 <= skipped < load.size:
                size = max(0, min(size, load.size - skipped))
                stored = self.data[load.offset + skipped : load.offset + min(skipped + size, load.file_size)]
                return stored.ljust(size, b"\0")
        return b""

    def rela_tables(self) -> list[tuple[int, int]]:
        """The address and size of each."""
        if not self.dynamic:
            return [(s.address, s.size) for s in self.sections if s.type == SHT_RELA and s.flags & SHF_ALLOC]
        tags = ((DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ))
        return [(self.dynamic[address], self.dynamic[size]) for address, size in tags if self.dynamic.get(size)]

    def rela_entries(self) -> Iterator[tuple[int, int, int, int]]:
        """The address of each, and its fields."""
        for table, size in self.rela_tables():
            entries = RELA.iter_unpack(self.read(table, size - size % RELA.size))
            for number, (slot, kind, addend) in enumerate(entries):
                yield table + number * RELA.size, slot, kind, addend

    @cached_property
    def dynamic(self) -> dict[int, int]:
        """By tag. The loader obeys the last of a repeated one."""
        return dict(self.dynamic_entries())

    def dynamic_entries(self) -> list[tuple[int, int]]:
        """The (tag, value) pairs before the terminator."""
        dynamic = self.program(PT_DYNAMIC)
        if dynamic is None:
            return []
        entries: list[tuple[int, int]] = []
        for tag, value in struct.iter_unpack("<QQ", self.read(dynamic.address, dynamic.file_size & ~15)):
            if tag == DT_NULL:
                break
            entries.append((tag, value))
        return entries

    def dynamic_strings(self, tag: int) -> list[str]:
        """The names that the entries with a tag give."""
        return [self.dynamic_string(at) for found, at in self.dynamic_entries() if found == tag]

    def dynamic_string(self, offset: int) -> str:
        table = self.dynamic.get(DT_STRTAB)
        return "" if table is None else os.fsdecode(self.read(table + offset, _LONGEST_PATH).partition(b"\0")[0])

    def _need(self, offset: int, size: int, what: str) -> None:
        if size and offset + size > len(self.data):
            raise InputError(f"truncated: {what} ends at byte {offset + size}, but the file has {len(self.data)}")

    def _program_headers(self) -> list[ProgramHeader]:
        file, size = self.file, ProgramHeader.FORMAT.size
        if not file.program_count or file.program_size != size or file.program_offset < FileHeader.FORMAT.size:
            raise InputError("corrupt headers: no valid program header table")
        self._need(file.program_offset, file.program_count * size, "the program header table")
        return [ProgramHeader.unpack(self.data, file.program_offset + n * size) for n in range(file.program_count)]

    def _check_loads(self) -> None:
        if not self.loads:
            raise InputError("corrupt headers: no loadable segment")
        end = 0
        for load in self.loads:
            self._need(load.offset, load.file_size, "a segment")
            if load.address < end:
                raise InputError("corrupt headers: segments overlap or are out of order")
            end = load.address + load.size
            if load.file_size > load.size or end > 1 << 47 or (load.file_size and (load.address - load.offset) % PAGE):
                raise InputError(f"corrupt headers: the segment at {load.address:#x} cannot be loaded")
        for kind in (PT_DYNAMIC, PT_GNU_EH_FRAME):
            program = self.program(kind)
            if program and program.file_size and self.offset_of(program.address, program.file_size) is None:
                raise InputError("corrupt headers: the dynamic or unwind table is outside every segment")

    def _section_headers(self) -> list[SectionHeader]:
        file, size = self.file, SectionHeader.FORMAT.size
        if not file.section_offset or not file.section_count:
            return []
        if file.section_size != size or file.names_index >= file.section_count:
            raise InputError("corrupt headers: no valid section header table")
        self._need(file.section_offset, file.section_count * size, "the section header table")
        sections = [SectionHeader.unpack(self.data, file.section_offset + n * size) for n in range(file.section_count)]
        for section in sections:
            if section.type == SHT_NOBITS:
                continue
            if section.offset + section.size > len(self.data) or section.link >= len(sections):
                raise InputError("corrupt headers: a section is outside the file")
            is_code = section.flags & SHF_ALLOC and section.flags & SHF_EXECINSTR and section.size
            if is_code and self.offset_of(section.address, section.size) != section.offset:
                raise InputError("corrupt headers: a code section is outside every segment")
        return sections


def is_native(start: bytes) -> bool:
    """Whether these are the first bytes of an x86-64 library or program for Linux."""
    kind, machine = (int.from_bytes(start[at : at + 2], "little") for at in (16, 18))
    is_for_linux = start.startswith(MAGIC + b"\2\1") and start[7:8] in (b"\0", b"\3")
    return is_for_linux and machine == X86_64 and kind in (ET_EXEC, ET_DYN)


def _file_header(data: bytes) -> FileHeader:
    if not data.startswith(MAGIC):
        raise InputError(_describe_other_format(data))
    if len(data) < FileHeader.FORMAT.size:
        raise InputError(f"truncated: the file has {len(data)} bytes, less than an ELF header")
    word_class, byte_order = data[4:6]
    if word_class not in (1, 2) or byte_order not in (1, 2):
        raise InputError("corrupt headers: unknown ELF class or byte order")
    machine = int.from_bytes(data[18:20], "little" if byte_order == 1 else "big")
    architecture = _MACHINES.get(machine, f"ELF machine {machine}")
    if word_class == 1:
        raise InputError(f"a 32-bit file ({architecture}); only 64-bit x86-64 is supported")
    if machine != X86_64:
        raise InputError(f"built for another architecture ({architecture}); only x86-64 is supported")
    header = FileHeader.unpack(data, 0)
    if header.type == ET_REL:
        raise InputError("an object file; link it first, then give the program or shared library")
    if header.type == ET_CORE:
        raise InputError("a core dump, not a program or shared library")
    if header.type not in (ET_EXEC, ET_DYN):
        raise InputError(f"corrupt headers: unknown ELF file type {header.type}")
    return header


def _describe_other_format(data: bytes) -> str:
    if not data:
        return "the file is empty"
    for start, kind in _PACKAGES.items():
        if data.startswith(start):
            return f"not an ELF file but {kind}; unpack it first, as docs/guide/packages.md shows"
    if data.startswith((b"!<arch>\n", b"!<thin>\n")):
        return "not an ELF file but an archive; link it first, then give the program or shared library"
    if data.startswith(b"#!"):
        return "not an ELF file but a script"
    if data.startswith(b"MZ"):
        return "not an ELF file but a Windows executable"
    start = data[:4096].replace(b" ", b"")
    if b"\0" not in start and any(word in start for word in (b"GROUP(", b"INPUT(", b"OUTPUT_FORMAT(")):
        return "not an ELF file but a linker script; give the library that it names"
    return "not an ELF file"
