"""What the loader needs to be told and asked, so that a file is reached as a program would reach it."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vectbin.elf.headers import DT_VERDEF
from vectbin.elf.image import Image
from vectbin.elf.scope import run_path
from vectbin.verification.tracer.failure import Failure

_DT_VERDEFNUM = 0x6FFFFFFD
_DEFINITION = struct.Struct("<12xII")
"""The distances to its name, and to the next."""
_MOST_VERSIONS = 1 << 15


class LoaderInfo(NamedTuple):
    """What the loader says of a process."""

    exports: dict[str, int]
    """By NAME and by NAME@VERSION."""
    allocator: dict[str, int]
    errno: int
    thread_data: int
    spare: int | None = None
    """Room for code near the allocator, if its functions are too short for a far jump."""


def environment_for(original: Image, first: Path | None = None) -> dict[str, str]:
    """One in which a file that stands in for the original, wherever it lies, finds the libraries beside that."""
    beside = [folder for file in original.files for folder in run_path(file, only_relative=True)]
    search = ":".join(map(str, filter(None, (first, os.environ.get("LD_LIBRARY_PATH"), *beside))))
    return {**os.environ, "LD_LIBRARY_PATH": search} if search else dict(os.environ)


def load_failure(message: str) -> Failure:
    """The message is the loader's."""
    is_addon = "undefined symbol" in message or "symbol not found" in message
    advice = "; if its host defines that symbol, run the host with --command" * is_addon
    return Failure(f"could not be loaded: {message}{advice}")


def lookups(image: Image) -> list[tuple[str, str | None]]:
    """Each exported name, alone and with each version that the file defines."""
    versions = [None, *_versions(image)]
    names = dict.fromkeys(symbol.name for symbol in image.symbols if symbol.exported)
    return [(name, version) for name in names if name not in versions for version in versions]


def _versions(image: Image) -> Iterator[str]:
    dynamic = dict(image.headers.dynamic_entries())
    at = dynamic.get(DT_VERDEF, 0)
    for _ in range(min(dynamic.get(_DT_VERDEFNUM, 0), _MOST_VERSIONS)):
        to_name, to_next = _DEFINITION.unpack(image.read(at, _DEFINITION.size).ljust(_DEFINITION.size, b"\0"))
        yield image.headers.dynamic_string(int.from_bytes(image.read(at + to_name, 4), "little"))
        if not to_next:
            return
        at += to_next


def moved_functions(original: Image, hardened: Image) -> dict[int, int]:
    """A function with no room for a jump is reached through its symbols and relocations instead."""
    return dict(pair for files in zip(original.files, hardened.files, strict=True) for pair in _moved(*files).items())


def _moved(original: Image, hardened: Image) -> dict[int, int]:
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
