"""Changes to the bytes that a file already has."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

from vectbin.elf import headers as elf
from vectbin.elf import linking
from vectbin.elf.headers import RELA, SYMBOL
from vectbin.elf.image import Image
from vectbin.elf.layout import Addition
from vectbin.errors import InputError, InternalError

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
    if image.is_program:
        patched[: elf.FileHeader.FORMAT.size] = replace(image.headers.file, entry=addition.startup).pack()
    return bytes(patched)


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
    for spare in elf.SPARE_TAGS:  # a full table cannot grow inside RELRO
        if spare in tags:
            return dynamic.address + 16 * tags.index(spare), entry
    raise InputError(f"{image.path}: its dynamic table has no room for an initializer")


def _redirect_symbols(image: Image, addition: Addition, code_section: int | None) -> Iterator[_Patch]:
    table = image.headers.dynamic.get(elf.DT_SYMTAB, -1)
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
    for address, slot, kind, addend in image.headers.rela_entries():
        if kind in (_R_RELATIVE, _R_IRELATIVE) and addend in redirects:
            yield address, RELA.pack(slot, kind, redirects[addend])
