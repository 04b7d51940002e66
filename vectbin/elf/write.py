"""Write a file with code added to it. No address in the original changes."""

from itertools import pairwise

from vectbin.elf import headers as elf
from vectbin.elf.append import Appender
from vectbin.elf.bindings import relocations_with
from vectbin.elf.check import Changes, check_output
from vectbin.elf.edit import edit
from vectbin.elf.image import Image
from vectbin.elf.layout import MAX_DATA_SIZE, Addition, SegmentLayout
from vectbin.elf.unwind.writer import encode_tables
from vectbin.elf.weak_imports import tables_with
from vectbin.errors import InputError, InternalError


def build(image: Image, layout: SegmentLayout, addition: Addition) -> bytes:
    _check(image, layout, addition)
    sections = len(image.headers.sections)
    code_section = sections + bool(addition.data_size) + bool(layout.reserved) if sections else None
    edited, code = elf.Headers(edit(image, addition, code_section)), addition.code
    appender = Appender(edited)
    if addition.bindings or addition.imports:
        relocations = relocations_with(edited, addition.bindings)
        longer = tables_with(edited, addition.imports, relocations) if addition.imports else {elf.DT_RELA: relocations}
        for tag, contents in longer.items():
            appender.replace_table(tag, contents)
    if addition.data_size:
        appender.add_segment(".vectbin.data", layout.data_address, elf.PF_R | elf.PF_W, bytes(addition.data_size))
    if layout.reserved:
        appender.add_zeros(".vectbin.bss", layout.reserved.stop)
    appender.add_segment(".vectbin.text", layout.code_address, elf.PF_R | elf.PF_X, code)
    if addition.frames:
        address = elf.align(layout.code_address + len(code))
        tables = encode_tables(image.frames, addition.frames, address, repeat_old=code_section is not None)
        appender.add_unwind_tables(address, tables)
    if code_section and addition.names:
        appender.add_symbols(code_section, _functions(layout, addition))
    try:
        data = appender.finish(image.headers.trailer())
    except InputError as error:
        raise InputError(f"{image.path}: {error}") from None
    check_output(image.data, data, _changes(image, layout, addition))
    return data


def _changes(image: Image, layout: SegmentLayout, addition: Addition) -> Changes:
    placed = {address: (0, contents) for address, contents in addition.patches.items()}
    placed[layout.code_address] = elf.PF_R | elf.PF_X, addition.code
    placed[layout.data_address] = elf.PF_R | elf.PF_W, bytes(addition.data_size)
    entry, init = (addition.startup, None) if image.is_program else (None, addition.startup)
    return Changes(placed, entry, init, addition.redirects, addition.bindings, addition.imports)


def _functions(layout: SegmentLayout, addition: Addition) -> list[tuple[str, int, int]]:
    """Each name covers its frame or, without one, everything up to the next name."""
    ends = {frame.start: frame.end for frame in addition.frames}
    starts = [*sorted(addition.names), layout.code_address + len(addition.code)]
    return [(addition.names[start], start, ends.get(start, limit) - start) for start, limit in pairwise(starts)]


def _check(image: Image, layout: SegmentLayout, addition: Addition) -> None:
    """Catch the mistakes that would otherwise show only when the output runs or throws."""
    code = range(layout.code_address, layout.code_address + len(addition.code))
    for address in (addition.startup, *addition.redirects.values(), *addition.names):
        if address not in code:
            raise InternalError(f"{address:#x} is not in the added code")
    if addition.data_size > MAX_DATA_SIZE:
        raise InternalError(f"{addition.data_size} bytes of added data exceed the {MAX_DATA_SIZE} reserved")

    end = 0
    for address, contents in sorted(addition.patches.items()):
        if address < end or image.has_relocation(address, address + len(contents)):
            raise InternalError(f"the patch at {address:#x} overlaps another patch or a relocation")
        end = address + len(contents)

    end = code.start
    for frame in sorted(addition.frames, key=lambda frame: frame.start):
        if not end <= frame.start < frame.end <= code.stop:
            raise InternalError(f"the frame at {frame.start:#x} is empty, overlaps another or leaves the added code")
        for entries in (frame.rows, frame.origins):
            addresses = [frame.start, *(entry[0] for entry in entries), frame.end]
            if addresses != sorted(addresses):
                raise InternalError(f"the rows or origins of the frame at {frame.start:#x} are out of order")
        end = frame.end
