"""Have LIEF read each file that was written, and compare what it sees with the input and the changes that were meant.

The writer finds its way by `headers.py`. LIEF shares no code with that, and follows the tables as a loader does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import lief

from vectbin.elf import headers as elf
from vectbin.elf import linking
from vectbin.elf.bindings import Binding
from vectbin.elf.room import SLIDING, TABLE_TAGS
from vectbin.errors import InputError, InternalError

_Type = lief.ELF.Relocation.TYPE
_REPLACED_SEGMENTS = (elf.PT_PHDR, elf.PT_GNU_EH_FRAME)
_COPIED_TAGS = (elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED)
_CHANGING_TAGS = (*TABLE_TAGS, elf.DT_RELASZ, elf.DT_STRSZ, elf.DT_INIT, *elf.SPARE_TAGS)
"""The tables may move, so they are compared by their contents."""


@dataclass(frozen=True)
class Changes:
    """All that may tell the new file from the old."""

    placed: Mapping[int, tuple[int, bytes]]
    """By address: the permissions that the segment must have at least, and the bytes."""
    entry: int | None = None
    init: int | None = None
    redirects: Mapping[int, int] = field(default_factory=dict)
    bindings: Mapping[int, Binding] = field(default_factory=dict)
    imports: Mapping[int, str] = field(default_factory=dict)


def check_output(before: bytes, after: bytes, changes: Changes) -> None:
    """Raises InternalError."""
    with linking.quietly():
        try:
            old, new = linking.parse(before), linking.parse(after)
        except InputError:
            raise InternalError("LIEF cannot read the output") from None
        start = changes.entry or old.entrypoint, changes.init or _tags(old).get(elf.DT_INIT)
        # If a table is damaged, LIEF may guess at more symbols than there are, and read whatever follows them.
        count = next((x.size // elf.SYMBOL.size for x in old.sections if x.type == x.TYPE.DYNSYM), None)
        read = _Memory(new).read
        kept = {slot: rest for slot, rest in _relocations(new, {}, {}).items() if slot not in changes.imports}
        agreements = {
            "segments": all(_is_kept(segment, new) for segment in old.segments),
            "added bytes": all(read(at, len(data), flags) == data for at, (flags, data) in changes.placed.items()),
            "start-up address": (new.entrypoint, _tags(new).get(elf.DT_INIT)) == start,
            "dynamic entries": _dynamic_entries(new) == _dynamic_entries(old),
            "symbols": _symbols(new, {})[:count] == _symbols(old, changes.redirects)[:count],
            "hash, string and version tables": _copied_tables(new, old) == _copied_tables(old, old),
            "relocations": kept == _relocations(old, changes.redirects, changes.bindings),
            "weak imports": not changes.imports or _weak_imports(new).items() >= changes.imports.items(),
        }
    if wrong := [part for part, agrees in agreements.items() if not agrees]:
        raise InternalError(f"LIEF does not find in the output the {' and '.join(wrong)} that it should have")


def _is_kept(old: lief.ELF.Segment, new: lief.ELF.Binary) -> bool:
    """A segment may grow, and one that only the loader reads may slide."""
    kind, start = linking.number(old.type), old.virtual_address
    alike = (one for one in new.segments if (one.type, one.raw_flags) == (old.type, old.raw_flags))
    if kind in SLIDING:
        return any(one.virtual_size >= old.virtual_size for one in alike)
    return kind in _REPLACED_SEGMENTS or any(_covers(one, start, old.virtual_size) for one in alike)


def _covers(segment: lief.ELF.Segment, address: int, size: int) -> bool:
    return segment.virtual_address <= address <= segment.virtual_address + segment.virtual_size - size


class _Memory:
    def __init__(self, binary: lief.ELF.Binary) -> None:
        self._loads = [segment for segment in binary.segments if segment.type == lief.ELF.Segment.TYPE.LOAD]

    def read(self, address: int, size: int, flags: int = 0) -> bytes:
        """Nothing, unless one segment with these permissions holds it all."""
        for load in self._loads:
            if load.raw_flags & flags == flags and _covers(load, address, size):
                return bytes(load.content[address - load.virtual_address :][:size])
        return b""


def _tags(binary: lief.ELF.Binary) -> dict[int, int]:
    return {linking.number(entry.tag): entry.value for entry in binary.dynamic_entries}


def _dynamic_entries(binary: lief.ELF.Binary) -> list[tuple[int, int]]:
    entries = ((linking.number(entry.tag), entry.value) for entry in binary.dynamic_entries)
    return [(tag, value) for tag, value in entries if tag != elf.DT_NULL and tag not in _CHANGING_TAGS]


def _symbols(binary: lief.ELF.Binary, redirects: Mapping[int, int]) -> list[object]:
    def address(symbol: lief.ELF.Symbol) -> int:
        moves = symbol.shndx and symbol.type != lief.ELF.Symbol.TYPE.TLS
        return redirects.get(symbol.value, symbol.value) if moves else symbol.value

    return [(symbol.name, address(symbol), symbol.information, symbol.other) for symbol in binary.dynamic_symbols]


def _copied_tables(binary: lief.ELF.Binary, old: lief.ELF.Binary) -> list[bytes]:
    """The bytes behind each tag. Only a table that had a section can have moved, and that gives its size."""
    sizes = {section.virtual_address: section.size for section in old.sections if section.has(section.FLAGS.ALLOC)}
    before, now, read = _tags(old), _tags(binary), _Memory(binary).read
    tables = {tag: read(now.get(tag, 0), sizes.get(before[tag], 0)) for tag in _COPIED_TAGS if tag in before}
    return [table[:4] + table[8:] if tag == elf.DT_HASH else table for tag, table in tables.items()]  # less its count


def _weak_imports(binary: lief.ELF.Binary) -> dict[int, object]:
    """The name for each slot."""
    slots = ((x.address, x.symbol) for x in linking.applied_relocations(binary) if x.type == _Type.X86_64_GLOB_DAT)
    return {at: x.name for at, x in slots if x is not None and x.binding == x.BINDING.WEAK and not x.shndx}


def _relocations(
    binary: lief.ELF.Binary, redirects: Mapping[int, int], bindings: Mapping[int, Binding]
) -> Mapping[int, object]:
    """The type, symbol number and addend for each slot."""
    found, read = {}, _Memory(binary).read
    for entry in linking.applied_relocations(binary):
        addend = linking.addend(entry, read)
        is_address = entry.type in (_Type.X86_64_RELATIVE, _Type.X86_64_IRELATIVE)
        found[entry.address] = entry.type, entry.info, redirects.get(addend, addend) if is_address else addend
    for variable, (slot, as_call) in bindings.items():
        kind, symbol, addend = found[slot]
        found[variable] = _Type.X86_64_JUMP_SLOT if as_call else kind, symbol, addend
    return found
