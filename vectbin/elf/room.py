"""Room for a longer program header table, directly after the ELF header.

`strip` and `patchelf` keep it in no other place, and only there do its offset and its address agree in every file. Some
loaders, and code that starts from `__ehdr_start`, rely on that. Only the loader reads what linkers put next, so it can
give way. Notes and the interpreter's name slide up, since a core dump keeps the first page for its build ID. Dynamic
tables go elsewhere.
"""

from typing import NamedTuple

from vectbin.elf import headers as elf
from vectbin.elf.headers import PAGE, Headers, SectionHeader, align

SIZE_TAGS = {elf.DT_RELA: elf.DT_RELASZ, elf.DT_JMPREL: elf.DT_PLTRELSZ, elf.DT_RELR: elf.DT_RELRSZ}
TABLE_TAGS = (
    elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED, *SIZE_TAGS
)  # fmt: skip
SLIDING = (elf.PT_INTERP, elf.PT_NOTE, elf.PT_GNU_PROPERTY)
_SPARE = 8 * elf.ProgramHeader.FORMAT.size
"""patchelf lengthens the table in place, and overlooks what is in its way if that is listed after a moved section."""


class HeaderRoom(NamedTuple):
    """In file offsets."""

    sliding: range
    distance: int
    tables: dict[int, bytes]
    """The dynamic tables that are in the way, by tag."""
    end: int
    """Of the program headers and what slid."""
    vacated: range
    """What is left, after that, of the first table that had more."""


def find_room(headers: Headers, entries: int) -> HeaderRoom | None:
    """None if something is in the way that cannot move, or that no section describes."""
    first, dynamic = headers.loads[0], headers.dynamic
    if first.offset or not headers.sections:
        return None
    end = elf.FileHeader.FORMAT.size + entries * elf.ProgramHeader.FORMAT.size
    spare_end, sliding, distance, tables = end + _SPARE, range(0), 0, {}
    places = []
    stored = (section for section in headers.sections if section.size and section.type != elf.SHT_NOBITS)
    for section in sorted(stored, key=lambda section: section.offset):
        if section.offset >= max(end + 1, spare_end):
            break
        if tag := _tag_of(section, dynamic):
            tables[tag] = headers.read(section.address, section.size)  # as the loader does, whatever its offset says
            places.append(range(section.offset, section.offset + section.size))
        elif section.offset >= end:
            continue
        elif _can_slide(section, headers):
            distance = distance or align(end - section.offset, 8)
            sliding = range(sliding.start or section.offset, section.offset + section.size)
            end = sliding.stop + distance
        else:
            return None
    left = [dynamic[tag] - first.address for tag in TABLE_TAGS if dynamic.get(tag) and tag not in tables]
    if any(0 <= offset < end for offset in left) or (end > first.file_size and not _can_grow(headers, end)):
        return None
    vacated = next((range(max(place.start, end), place.stop) for place in places if place.stop > end), range(0))
    return HeaderRoom(sliding, distance, tables, end, vacated)


def _tag_of(section: SectionHeader, dynamic: dict[int, int]) -> int | None:
    """The tag that names exactly this section."""
    tags = (tag for tag in TABLE_TAGS if section.flags & elf.SHF_ALLOC and dynamic.get(tag) == section.address)
    return next((tag for tag in tags if tag not in SIZE_TAGS or dynamic.get(SIZE_TAGS[tag]) == section.size), None)


def _can_slide(section: SectionHeader, headers: Headers) -> bool:
    is_name = any(program.type == elf.PT_INTERP and program.offset == section.offset for program in headers.programs)
    return section.alignment <= 8 and (is_name or section.type == elf.SHT_NOTE)


def _can_grow(headers: Headers, size: int) -> bool:
    first, *others = headers.loads
    is_free = all(size <= other.offset and first.address + size <= other.address & -PAGE for other in others)
    return is_free and first.size == first.file_size and size <= len(headers.data)
