"""Changes to the bytes that a file already has. LIEF applies them and writes the file out."""

import struct
from collections.abc import Iterator, Mapping

import lief

from vectbin.elf import headers as elf
from vectbin.elf import linking
from vectbin.elf.headers import SYMBOL, Headers
from vectbin.elf.image import Image
from vectbin.elf.layout import Addition
from vectbin.errors import InputError, InternalError

_Patch = tuple[int, bytes]

_RELA = struct.Struct("<QQQ")  # slot, symbol and type, addend
_R_RELATIVE, _R_IRELATIVE = 8, 37
_STT_TLS = 6

# Left on, these make LIEF lay tables out afresh, which can move the rest of the file. `static_symtab` stays
# on because LIEF reorders .strtab regardless.
_REBUILDS = (
    "android_rela", "coredump_notes", "dt_hash", "dyn_str", "dynamic_section", "fini_array", "init_array",
    "interpreter", "jmprel", "notes", "preinit_array", "rela", "relr", "sym_verdef", "sym_verneed", "sym_versym",
    "symtab",
)  # fmt: skip


def edit(image: Image, addition: Addition, code_section: int | None) -> bytes:
    """The file with its patches, redirects and startup hook. `code_section` will be the added code's index."""
    binary = linking.parse(image.data)
    patches = list(addition.patches.items())
    if addition.redirects:
        patches += _redirect_symbols(image, len(binary.dynamic_symbols), addition, code_section)
        patches += _redirect_relocations(image, addition.redirects)
    if image.is_program:
        binary.header.entrypoint = addition.startup
    else:
        patches.append(_set_init(image, addition.startup))

    expected = bytearray(image.data)
    for address, contents in patches:
        offset = image.headers.offset_of(address, len(contents))
        if offset is None:
            raise InternalError(f"the patch at {address:#x} is outside the file")
        expected[offset : offset + len(contents)] = contents
        binary.patch_address(address, list(contents), lief.Binary.VA_TYPES.VA)

    config = lief.ELF.Builder.config_t()
    config.skip_dynamic = True
    for table in _REBUILDS:
        setattr(config, table, False)
    try:
        written = bytearray(binary.write_to_bytes(config))
    except MemoryError:
        raise InputError(f"{image.path}: corrupt headers: a table states an impossible size") from None
    # LIEF always rebuilds this table and leaves out undefined symbols. A program lists there the imports whose
    # address it takes, so that a pointer to such a function is the same in every module.
    hashes = _gnu_hash_table(image.headers)
    written[hashes] = expected[hashes]
    if not _is_faithful(image.headers, expected, written):
        raise InputError(f"{image.path}: corrupt or unusual headers: LIEF cannot write the file back as it was")
    return bytes(written)


def _gnu_hash_table(headers: Headers) -> slice:
    """Its place in the file. It does not state its size, but runs up to the next table at most."""
    dynamic = dict(headers.dynamic_entries())
    start = dynamic.get(elf.DT_GNU_HASH, -1)
    offset = headers.offset_of(start)
    if offset is None:
        return slice(0)
    ends = [load.address + load.file_size for load in headers.loads]
    ends += [dynamic.get(tag, 0) for tag in (elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_RELA, elf.DT_INIT)]
    return slice(offset, offset + min(end for end in ends if end > start) - start)


def _is_faithful(headers: Headers, expected: bytearray, written: bytearray) -> bool:
    """Reports and the second scan rely on every other loaded byte being where and what it was."""
    if headers.sections and elf.FileHeader.unpack(bytes(written[:64]), 0).section_count != len(headers.sections):
        return False
    loaded = [
        slice(max(load.offset, elf.FileHeader.FORMAT.size), load.offset + load.file_size) for load in headers.loads
    ]
    return all(written[part] == expected[part] for part in loaded)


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


def _redirect_symbols(image: Image, count: int, addition: Addition, code_section: int | None) -> Iterator[_Patch]:
    table = dict(image.headers.dynamic_entries()).get(elf.DT_SYMTAB, -1)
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
    for table, size in _rela_tables(image.headers):
        for index, (_, kind, addend) in enumerate(_RELA.iter_unpack(image.read(table, size - size % _RELA.size))):
            if kind in (_R_RELATIVE, _R_IRELATIVE) and addend in redirects:
                yield table + index * _RELA.size + 16, struct.pack("<Q", redirects[addend])


def _rela_tables(headers: Headers) -> list[tuple[int, int]]:
    dynamic = dict(headers.dynamic_entries())
    if not dynamic:
        return [(s.address, s.size) for s in headers.sections if s.type == elf.SHT_RELA and s.flags & elf.SHF_ALLOC]
    tags = ((elf.DT_RELA, elf.DT_RELASZ), (elf.DT_JMPREL, elf.DT_PLTRELSZ))
    return [(dynamic[address], dynamic[size]) for address, size in tags if dynamic.get(size)]
