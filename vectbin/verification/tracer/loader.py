"""What to ask the loader for, so that a function is reached as a program would reach it."""

import os
import struct
from collections.abc import Iterator

from vectbin.elf.headers import DT_STRTAB
from vectbin.elf.image import Image

_DT_VERDEF, _DT_VERDEFNUM = 0x6FFFFFFC, 0x6FFFFFFD
_DEFINITION = struct.Struct("<12xII")
"""The distances to its name, and to the next."""
_LONGEST_NAME, _MOST_VERSIONS = 4096, 1 << 15


def lookups(image: Image) -> list[tuple[str, str | None]]:
    """Each exported name, alone and with each version that the file defines."""
    versions = [None, *_versions(image)]
    names = dict.fromkeys(symbol.name for symbol in image.symbols if symbol.exported)
    return [(name, version) for name in names if name not in versions for version in versions]


def _versions(image: Image) -> Iterator[str]:
    dynamic = dict(image.headers.dynamic_entries())
    at = dynamic.get(_DT_VERDEF, 0)
    for _ in range(min(dynamic.get(_DT_VERDEFNUM, 0), _MOST_VERSIONS)):
        to_name, to_next = _DEFINITION.unpack(image.read(at, _DEFINITION.size).ljust(_DEFINITION.size, b"\0"))
        name = dynamic.get(DT_STRTAB, 0) + int.from_bytes(image.read(at + to_name, 4), "little")
        yield os.fsdecode(image.read(name, _LONGEST_NAME).partition(b"\0")[0])
        if not to_next:
            return
        at += to_next


def moved_functions(original: Image, hardened: Image) -> dict[int, int]:
    """A function with no room for a jump is reached through its symbols and relocations instead."""
    exports = {symbol.name: symbol.address for symbol in hardened.symbols if symbol.exported}
    if not hardened.hardened:
        return {s.address: exports[s.name] for s in original.symbols if s.exported and s.name in exports}
    # One name may have several versions, so only an address that no old symbol had tells of a move.
    old = {symbol.address for symbol in original.symbols}
    still = {(symbol.name, symbol.address) for symbol in hardened.symbols}
    new = {symbol.name: symbol.address for symbol in hardened.symbols if symbol.exported and symbol.address not in old}
    moved = {s.address: new[s.name] for s in original.symbols if s.name in new and (s.name, s.address) not in still}
    for slot, relocation in original.relocations.items():
        other = hardened.relocations.get(slot)
        if other and other.target and relocation.target and other.target != relocation.target:
            moved.setdefault(relocation.target, other.target)
    return moved
