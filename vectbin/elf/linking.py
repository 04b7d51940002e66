"""Symbols and relocations, read with LIEF."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum
from typing import Literal, NamedTuple

import lief

from vectbin.elf.headers import Headers
from vectbin.elf.image import Relocation, Symbol, ThreadLocal
from vectbin.errors import InputError

_Kind = lief.ELF.Relocation.TYPE
_Type = lief.ELF.Symbol.TYPE
_SYMBOLIC = (_Kind.X86_64_GLOB_DAT, _Kind.X86_64_JUMP_SLOT, _Kind.X86_64_64)
_THREAD_LOCAL: dict[_Kind, Literal["distance", "module", "offset", "descriptor"]] = {
    _Kind.X86_64_TPOFF64: "distance",
    _Kind.X86_64_DTPMOD64: "module",
    _Kind.X86_64_DTPOFF64: "offset",
    _Kind.X86_64_TLSDESC: "descriptor",
}
_VISIBLE = (lief.ELF.Symbol.VISIBILITY.DEFAULT, lief.ELF.Symbol.VISIBILITY.PROTECTED)
_SHN_LORESERVE = 0xFF00
_HIDDEN_VERSION = 0x8000

lief.disable_leak_warning()  # the command line ends without collecting LIEF's classes


class Definition(NamedTuple):
    """An export, as the loader sees it."""

    address: int
    version: str | None
    is_hidden: bool
    """Only a reference that asks for its version gets it."""
    is_ifunc: bool


class Reference(NamedTuple):
    name: str
    version: str | None
    addend: int


def quietly() -> AbstractContextManager[object]:
    """LIEF warns of each value that it has no name for. Such a symbol is skipped, and such a relocation is "other"."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)


def number(name: Enum | int) -> int:
    return name if isinstance(name, int) else int(name.value)


def parse(data: bytes) -> lief.ELF.Binary:
    lief.logging.disable()
    config = lief.ELF.ParserConfig()
    config.parse_notes = False
    binary = lief.ELF.parse(io.BytesIO(data), config)
    if binary is None:
        raise InputError("corrupt headers: the ELF tables cannot be parsed")
    return binary


def read_symbols(binary: lief.ELF.Binary, code_ranges: list[tuple[int, int]]) -> tuple[Symbol, ...]:
    found: dict[tuple[str, int], Symbol] = {}
    for table, is_dynamic in ((binary.dynamic_symbols, True), (binary.symtab_symbols, False)):
        for symbol in table:
            kind = symbol.type
            if not _is_defined(symbol) or kind not in (_Type.FUNC, _Type.GNU_IFUNC, _Type.OBJECT, _Type.NOTYPE):
                continue
            name, address = _name(symbol), symbol.value
            exported = is_dynamic and _is_visible(symbol)
            is_function = kind in (_Type.FUNC, _Type.GNU_IFUNC)
            # Hand-written assembly often exports a routine without giving it a type.
            if kind == _Type.NOTYPE and exported:
                is_function = any(start <= address < end for start, end in code_ranges)
            if name:
                entry = Symbol(name, address, symbol.size, is_function, exported, kind == _Type.GNU_IFUNC)
                found.setdefault((name, address), entry)
    return tuple(sorted(found.values(), key=lambda symbol: (symbol.address, symbol.name)))


def read_definitions(binary: lief.ELF.Binary) -> dict[str, list[Definition]]:
    found: dict[str, list[Definition]] = {}
    for symbol in binary.dynamic_symbols:
        if _is_defined(symbol) and _is_visible(symbol) and symbol.type != _Type.TLS:
            is_hidden = bool(symbol.symbol_version and symbol.symbol_version.value & _HIDDEN_VERSION)
            definition = Definition(symbol.value, _version(symbol), is_hidden, symbol.type == _Type.GNU_IFUNC)
            found.setdefault(_name(symbol), []).append(definition)
    return found


def read_references(binary: lief.ELF.Binary) -> dict[int, Reference]:
    """By their slots."""
    return {
        x.address: Reference(_name(x.symbol), _version(x.symbol), x.addend if x.type == _Kind.X86_64_64 else 0)
        for x in applied_relocations(binary)
        if x.type in _SYMBOLIC and x.symbol
    }


def read_versions(binary: lief.ELF.Binary) -> dict[str, set[str]]:
    needs = binary.symbols_version_requirement
    return {str(need.name): {str(version.name) for version in need.get_auxiliary_symbols()} for need in needs}


def applied_relocations(binary: lief.ELF.Binary) -> list[lief.ELF.Relocation]:
    """Those that are applied at load."""
    if binary.has(lief.ELF.Segment.TYPE.DYNAMIC):
        entries = [*binary.dynamic_relocations, *binary.pltgot_relocations]
        return [entry for entry in entries if entry.type != _Kind.X86_64_NONE]
    # A static program applies these itself. Any others are the linker's leftovers.
    return [entry for entry in binary.relocations if entry.type == _Kind.X86_64_IRELATIVE]


def addend(entry: lief.ELF.Relocation, read: Callable[[int, int], bytes]) -> int:
    """RELR keeps it in the slot."""
    return entry.addend if entry.is_rela else int.from_bytes(read(entry.address, 8), "little")


def read_relocations(binary: lief.ELF.Binary, headers: Headers) -> Iterator[tuple[int, int, Relocation]]:
    """Each relocation with its address and the number of bytes that it writes."""
    for entry in applied_relocations(binary):
        relocation = _relocation(entry, headers)
        width = {_Kind.X86_64_COPY: relocation.size, _Kind.X86_64_TLSDESC: 16}.get(entry.type, 8)
        yield entry.address, width, relocation


def _relocation(entry: lief.ELF.Relocation, headers: Headers) -> Relocation:
    kind = entry.type
    if kind in (_Kind.X86_64_RELATIVE, _Kind.X86_64_IRELATIVE):
        return Relocation(
            "relative" if kind == _Kind.X86_64_RELATIVE else "ifunc", addend(entry, headers.read), None, 0
        )
    symbol = entry.symbol
    name = (symbol and _name(symbol)) or None
    if kind in _THREAD_LOCAL and (name is None or (symbol and _is_defined(symbol))):
        offset, size = (symbol.value, symbol.size) if symbol and name else (None, 0)
        return Relocation("other", None, name, size, ThreadLocal(_THREAD_LOCAL[kind], offset, entry.addend))
    if symbol is None:
        return Relocation("other", None, None, 0)
    if kind not in _SYMBOLIC:
        return Relocation("other", None, name, symbol.size)
    if not _is_defined(symbol):
        return Relocation("symbol", None, name, symbol.size)
    if symbol.type == _Type.GNU_IFUNC:
        return Relocation("ifunc", symbol.value, name, symbol.size)
    return Relocation("symbol", symbol.value + (entry.addend if kind == _Kind.X86_64_64 else 0), name, symbol.size)


def _is_defined(symbol: lief.ELF.Symbol) -> bool:
    return 0 < symbol.shndx < _SHN_LORESERVE


def _is_visible(symbol: lief.ELF.Symbol) -> bool:
    return symbol.binding != lief.ELF.Symbol.BINDING.LOCAL and symbol.visibility in _VISIBLE


def _version(symbol: lief.ELF.Symbol) -> str | None:
    named = symbol.symbol_version.symbol_version_auxiliary if symbol.symbol_version else None
    return str(named.name) if named else None


def _name(symbol: lief.ELF.Symbol) -> str:
    name = symbol.name
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
    # .symtab spells out the version that .dynsym keeps in a table of its own.
    return text.partition("@")[0]
