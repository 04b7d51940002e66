"""Changes to the bytes that a file already has."""

import pickle
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from vectbin.elf import headers as elf
from vectbin.elf import lief_worker, linking
from vectbin.elf.headers import RELA, SYMBOL, Headers
from vectbin.elf.image import Image
from vectbin.elf.layout import Addition
from vectbin.errors import InputError, InternalError
from vectbin.support.workers import isolated
from vectbin.support.workers.forks import can_fork
from vectbin.support.workers.scripts import run_script

_Patch = tuple[int, bytes]

_R_RELATIVE, _R_IRELATIVE = 8, 37
_STT_TLS = 6


def edit(image: Image, addition: Addition, code_section: int | None) -> bytes:
    """The file with its patches, redirects and startup hook. `code_section` will be the added code's index."""
    patches = list(addition.patches.items())
    if addition.redirects:
        patches += _redirect_symbols(image, addition, code_section)
        patches += _redirect_relocations(image, addition.redirects)
    if not image.is_program:
        patches.append(_set_init(image, addition.startup))

    patched = bytearray(image.data)
    for address, contents in patches:
        offset = image.headers.offset_of(address, len(contents))
        if offset is None:
            raise InternalError(f"the patch at {address:#x} is outside the file")
        patched[offset : offset + len(contents)] = contents
    if not image.is_program:
        return (None if image.headers.trailer() else _write_with_lief(image, patches, patched)) or bytes(patched)
    # Not LIEF: it drops the undefined symbols from .gnu.hash. A program lists there the imports whose address it
    # takes, so that a pointer to such a function is the same in every module.
    patched[: elf.FileHeader.FORMAT.size] = replace(image.headers.file, entry=addition.startup).pack()
    return bytes(patched)


def _write_with_lief(image: Image, patches: list[_Patch], patched: bytearray) -> bytes | None:
    """None if LIEF fails, or moves or changes anything else that is loaded."""
    if can_fork():
        written = isolated(lambda: lief_worker.patch(image.data, patches))
    else:
        result = run_script(Path(lief_worker.__file__), pickle.dumps((image.data, patches)))
        written = None if result.returncode else result.stdout
    if written is None:
        return None
    try:
        old, new = image.headers, Headers(written)
    except InputError:
        return None
    if new.programs != old.programs or [s.address for s in new.sections] != [s.address for s in old.sections]:
        return None
    loaded = [slice(load.offset, load.offset + load.file_size) for load in old.loads]
    return new.data if all(new.data[part] == patched[part] for part in loaded) else None


def _set_init(image: Image, startup: int) -> _Patch:
    dynamic = image.headers.program(elf.PT_DYNAMIC)
    assert dynamic is not None  # a file without one is a program
    tags = [tag for tag, _ in image.headers.dynamic_entries()]
    entry = struct.pack("<QQ", elf.DT_INIT, startup)
    if elf.DT_INIT in tags:
        # The loader obeys the last of a repeated tag.
        return dynamic.address + 16 * (len(tags) - 1 - tags[::-1].index(elf.DT_INIT)), entry
    if dynamic.file_size >= 16 * (len(tags) + 2):
        return dynamic.address + 16 * len(tags), entry + bytes(16)
    # A full table cannot grow inside RELRO, so it gives up a hint, or else a size that is always 24.
    for spare in (elf.DT_RELACOUNT, elf.DT_SYMENT):
        if spare in tags:
            return dynamic.address + 16 * tags.index(spare), entry
    raise InputError(f"{image.path}: its dynamic table has no room for an initializer")


def _redirect_symbols(image: Image, addition: Addition, code_section: int | None) -> Iterator[_Patch]:
    table = dict(image.headers.dynamic_entries()).get(elf.DT_SYMTAB, -1)
    count = len(linking.parse(image.data).dynamic_symbols)
    if image.headers.offset_of(table, count * SYMBOL.size) is None:
        return
    sizes = {frame.start: frame.end - frame.start for frame in addition.frames}
    for index, symbol in enumerate(SYMBOL.iter_unpack(image.read(table, count * SYMBOL.size))):
        name, kind, visibility, section, value, size = symbol
        if value in addition.redirects and section and kind & 0xF != _STT_TLS:
            target = addition.redirects[value]
            moved = SYMBOL.pack(name, kind, visibility, code_section or section, target, sizes.get(target, size))
            yield table + index * SYMBOL.size, moved


def _redirect_relocations(image: Image, redirects: Mapping[int, int]) -> Iterator[_Patch]:
    """Relocations that name a symbol follow it; the others hold the address in an addend or, for RELR, the slot."""
    for slot, relocation in image.relocations.items():
        is_moved = relocation.kind == "relative" and relocation.target in redirects
        if is_moved and (target := int.from_bytes(image.read(slot, 8), "little")) == relocation.target:
            yield slot, struct.pack("<Q", redirects[target])
    for table, size in image.headers.rela_tables():
        for index, (_, kind, addend) in enumerate(RELA.iter_unpack(image.read(table, size - size % RELA.size))):
            if kind in (_R_RELATIVE, _R_IRELATIVE) and addend in redirects:
                yield table + index * RELA.size + 16, struct.pack("<Q", redirects[addend])
