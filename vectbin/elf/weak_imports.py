"""Have the loader look up symbols that the file did not import. Each is weak, so a process that lacks it gets zero.

The new symbols follow the old ones, which keep their numbers. No hash chain leads to them, as none need.
"""

import struct
from collections.abc import Mapping

from vectbin.elf import headers as elf
from vectbin.elf.headers import RELA, SYMBOL, Headers

_WEAK_OBJECT, _GLOB_DAT, _NO_VERSION = 0x21, 6, 1


def can_import(headers: Headers) -> bool:
    """Whether a loader resolves the file's symbols, and its tables are known well enough to be copied."""
    dynamic, count = headers.dynamic, symbol_count(headers)
    if not count or not {elf.DT_RELA, elf.DT_STRTAB, elf.DT_STRSZ} <= dynamic.keys():
        return False
    if dynamic.get(elf.DT_FLAGS_1, 0) & elf.DF_1_PIE and not headers.program(elf.PT_INTERP):
        return False  # it relocates itself
    is_whole = all(headers.offset_of(dynamic[tag], size) is not None for tag, size in _sizes(headers).items())
    return is_whole and all(kind >> 32 < count for _, _, kind, _ in headers.rela_entries())


def symbol_count(headers: Headers) -> int:
    """Of the dynamic ones. Only a section gives it for sure, so without one it is 0."""
    tables = (x for x in headers.sections if x.type == elf.SHT_DYNSYM)
    return next((x.size // SYMBOL.size for x in tables if x.address == headers.dynamic.get(elf.DT_SYMTAB)), 0)


def tables_with(headers: Headers, imports: Mapping[int, str], relocations: bytes) -> dict[int, bytes]:
    """Longer tables by their tags, with which each variable gets the address of its symbol."""
    tables = {tag: bytearray(headers.read(headers.dynamic[tag], size)) for tag, size in _sizes(headers).items()}
    tables[elf.DT_RELA] = bytearray(relocations)
    for number, (variable, name) in enumerate(imports.items(), symbol_count(headers)):
        tables[elf.DT_RELA] += RELA.pack(variable, number << 32 | _GLOB_DAT, 0)
        tables[elf.DT_SYMTAB] += SYMBOL.pack(len(tables[elf.DT_STRTAB]), _WEAK_OBJECT, 0, 0, 0, 0)
        tables[elf.DT_STRTAB] += name.encode() + b"\0"
        if elf.DT_VERSYM in tables:
            tables[elf.DT_VERSYM] += struct.pack("<H", _NO_VERSION)
        if elf.DT_HASH in tables:  # its second word counts the symbols
            tables[elf.DT_HASH] += bytes(4)
            struct.pack_into("<I", tables[elf.DT_HASH], 4, number + 1)
    return {tag: bytes(table) for tag, table in tables.items()}


def _sizes(headers: Headers) -> dict[int, int]:
    dynamic, count = headers.dynamic, symbol_count(headers)
    buckets = int.from_bytes(headers.read(dynamic.get(elf.DT_HASH, 0), 4), "little")
    sizes = {
        elf.DT_SYMTAB: count * SYMBOL.size,
        elf.DT_STRTAB: dynamic[elf.DT_STRSZ],
        elf.DT_VERSYM: 2 * count,
        elf.DT_HASH: 4 * (2 + buckets + count),
    }
    return {tag: size for tag, size in sizes.items() if tag in dynamic}
