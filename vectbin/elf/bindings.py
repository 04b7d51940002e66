"""Have the loader resolve symbols into added variables, at load even where the file's own slots are bound lazily."""

import struct
from collections.abc import Iterator, Mapping

from vectbin.elf import headers as elf
from vectbin.elf.headers import RELA, Headers
from vectbin.elf.image import Image


def slots_of(image: Image, function: int) -> list[int]:
    """One slot for each distinct way in which the loader binds a function. None if it cannot be asked for more."""
    if elf.DT_RELA not in dict(image.headers.dynamic_entries()):
        return []
    found = {}
    for slot, kind, addend in _entries(image.headers):
        relocation = image.relocations.get(slot)
        if relocation and relocation.kind == "symbol" and relocation.target == function:
            found[kind, addend] = slot
    return sorted(found.values())


def with_bindings(data: bytes, bindings: Mapping[int, int], address: int) -> tuple[bytes, bytes]:
    """The file with its relocations at `address`, and that table. Each variable is to get what its slot gets."""
    headers = Headers(data)
    dynamic, program = dict(headers.dynamic_entries()), headers.program(elf.PT_DYNAMIC)
    assert program is not None
    start, size = dynamic[elf.DT_RELA], dynamic[elf.DT_RELASZ]
    if start <= dynamic.get(elf.DT_JMPREL, -1) < start + size:  # some linkers count the lazy ones in
        size = dynamic[elf.DT_JMPREL] - start
    like = {slot: rest for slot, *rest in _entries(headers)}
    table = headers.read(start, size) + b"".join(RELA.pack(at, *like[slot]) for at, slot in bindings.items())
    patched = bytearray(data)
    for number, (tag, _) in enumerate(headers.dynamic_entries()):
        if tag in (elf.DT_RELA, elf.DT_RELASZ):
            value = address if tag == elf.DT_RELA else len(table)
            struct.pack_into("<Q", patched, program.offset + 16 * number + 8, value)
    return bytes(patched), table


def _entries(headers: Headers) -> Iterator[tuple[int, int, int]]:
    for table, size in headers.rela_tables():
        yield from RELA.iter_unpack(headers.read(table, size - size % RELA.size))
