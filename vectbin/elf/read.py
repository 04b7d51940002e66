"""Load an ELF file, or say in one line why it cannot be used."""

import stat
import struct
import zlib
from dataclasses import replace
from pathlib import Path

from vectbin.elf import headers as elf
from vectbin.elf import limits, linking, notes
from vectbin.elf.headers import Headers
from vectbin.elf.image import Image, Relocation, Segment
from vectbin.elf.protection import may_protect, unprotected_addresses
from vectbin.elf.unwind.reader import FrameTable
from vectbin.errors import InputError

_SMALLEST_PACKED, _PACKED_SAMPLE = 16 << 10, 1 << 20

# The preinit, init and fini arrays: their section type, and the dynamic tags of their address and size.
_ARRAYS = ((16, 32, 33), (14, 25, 27), (15, 26, 28))


def load(path: Path | str) -> Image:
    path = Path(path)
    try:
        return parse(path, contents(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError("a folder, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a regular file")
        if status.st_size > limits.MAX_FILE_SIZE:
            raise InputError(f"larger than the limit of {limits.MAX_FILE_SIZE >> 30} GiB")
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError("no such file") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def parse(path: Path, data: bytes) -> Image:
    headers = Headers(data)
    _check_supported(headers)
    limits.check_tables(headers)
    hardened = notes.read(headers, notes.MARK) is not None
    if not hardened:
        limits.check_room(headers)
    segments = tuple(
        Segment(load.address, load.address + load.size, bool(load.flags & elf.PF_W), bool(load.flags & elf.PF_X))
        for load in headers.loads
    )
    code_ranges = _code_ranges(headers)
    binary = linking.parse(data)
    with linking.quietly():
        symbols = linking.read_symbols(binary, code_ranges)
        entries = sorted(linking.read_relocations(binary, headers), key=lambda entry: entry[0])
    relocations = {address: relocation for address, _, relocation in entries}
    relocated_ranges = _merge([(address, address + width) for address, width, _ in entries])
    for start, end in relocated_ranges:
        if any(not s.writable and s.start < end and start < s.end for s in segments):
            raise InputError(f"has text relocations (at {start:#x}), which are not supported; rebuild it with -fPIC")
    image = Image(
        path=path,
        data=data,
        fixed_address=headers.file.type == elf.ET_EXEC,
        is_program=_is_program(headers),
        entry=headers.file.entry,
        segments=segments,
        symbols=symbols,
        relocations=relocations,
        code_ranges=code_ranges,
        initializers=_initializers(headers, relocations),
        frames=FrameTable(headers),
        hardened=hardened,
        headers=headers,
        relocated_ranges=relocated_ranges,
        build_id=notes.read_build_id(headers),
        record=notes.read(headers, notes.RECORD),
    )
    return replace(image, unprotected=unprotected_addresses(image), may_protect=may_protect(image))


def _check_supported(headers: Headers) -> None:
    dynamic = headers.dynamic
    if not headers.sections and b"UPX!" in headers.data[:1024]:
        raise InputError("packed with UPX; unpack it first (upx -d)")
    if _seems_packed(headers):
        raise InputError("seems packed or encrypted, since its code looks like random bytes; unpack it first")
    text = headers.section(".text")
    if text and text.type == elf.SHT_NOBITS:
        raise InputError("holds only debugging information, not the code itself")
    if elf.DT_TEXTREL in dynamic or dynamic.get(elf.DT_FLAGS, 0) & elf.DF_TEXTREL:
        raise InputError("has text relocations, which are not supported; rebuild it with -fPIC")
    for address, size in ((elf.DT_RELA, elf.DT_RELASZ), (elf.DT_JMPREL, elf.DT_PLTRELSZ), (elf.DT_RELR, elf.DT_RELRSZ)):
        if dynamic.get(size) and headers.offset_of(dynamic.get(address, -1), dynamic[size]) is None:
            raise InputError("corrupt headers: a relocation table is outside the file")
    program = headers.program(elf.PT_DYNAMIC)
    if program and program.file_size and headers.offset_of(program.address) != program.offset:
        raise InputError("corrupt headers: the dynamic table's offset does not match its address")
    for dynsym in (section for section in headers.sections if section.type == elf.SHT_DYNSYM):
        last = headers.contents(headers.sections[dynsym.link]).rfind(b"\0")
        symbols = elf.SYMBOL.iter_unpack(headers.read(dynsym.address, dynsym.size - dynsym.size % elf.SYMBOL.size))
        if any(name > last for name, *_ in symbols):
            raise InputError("corrupt headers: a symbol's name is outside the string table")
    if elf.DT_GNU_HASH in dynamic:
        # LIEF allocates what these counts ask for, and crashes on absurd ones.
        table = dynamic[elf.DT_GNU_HASH]
        buckets, first_symbol, filter_words = struct.unpack("<III", headers.read(table, 12).ljust(12, b"\0"))
        is_inside = headers.offset_of(table, 16 + 8 * filter_words + 4 * buckets) is not None
        if not is_inside or first_symbol * elf.SYMBOL.size > len(headers.data):
            raise InputError("corrupt headers: the symbol hash table is outside the file")


def _seems_packed(headers: Headers) -> bool:
    """Code compresses to about half. A file with imports or unwind tables may just hold large tables among it."""
    if headers.dynamic.get(elf.DT_PLTRELSZ) or headers.program(elf.PT_GNU_EH_FRAME) or headers.section(".eh_frame"):
        return False
    start, end = max(_code_ranges(headers), key=lambda span: span[1] - span[0], default=(0, 0))
    code = headers.read(start, min(end - start, _PACKED_SAMPLE))
    return len(code) >= _SMALLEST_PACKED and len(zlib.compress(code, 1)) > 0.9 * len(code)


def _is_program(headers: Headers) -> bool:
    dynamic = headers.dynamic
    if headers.file.type == elf.ET_EXEC or not dynamic or dynamic.get(elf.DT_FLAGS_1, 0) & elf.DF_1_PIE:
        return True
    # Older linkers leave a PIE unflagged, and some libraries (libc, libcap) can also be run.
    return headers.program(elf.PT_INTERP) is not None and elf.DT_DEBUG in dynamic


def _code_ranges(headers: Headers) -> list[tuple[int, int]]:
    flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR
    sections = [s for s in headers.sections if s.flags & flags == flags and s.size and s.type != elf.SHT_NOBITS]
    if sections:
        return sorted((section.address, section.address + section.size) for section in sections)
    return [(load.address, load.address + load.file_size) for load in headers.loads if load.flags & elf.PF_X]


def _initializers(headers: Headers, relocations: dict[int, Relocation]) -> tuple[int, ...]:
    dynamic = headers.dynamic
    targets = [dynamic.get(elf.DT_INIT), dynamic.get(elf.DT_FINI)]
    for section_type, address_tag, size_tag in _ARRAYS:
        arrays = [(section.address, section.size) for section in headers.sections if section.type == section_type]
        if address_tag in dynamic:
            arrays = [(dynamic[address_tag], dynamic.get(size_tag, 0))]
        for address, size in arrays:
            if size and headers.offset_of(address, size) is None:
                raise InputError("corrupt headers: an initializer array is outside the file")
            for index, (stored,) in enumerate(struct.iter_unpack("<q", headers.read(address, size & ~7))):
                relocation = relocations.get(address + 8 * index)
                targets.append(relocation.target if relocation else stored)
    return tuple(dict.fromkeys(target for target in targets if target is not None and target > 0))


def _merge(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in ranges:
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
