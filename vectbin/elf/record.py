"""Give a finished output a record: opaque bytes in a note, which `strip` leaves and `Image.record` gives back."""

from dataclasses import replace

from vectbin.elf import headers as elf
from vectbin.elf import notes
from vectbin.elf.check import Changes, check_output
from vectbin.elf.headers import Headers, SectionHeader, align
from vectbin.errors import InternalError

_SECTION = b".note.vectbin.record\0"


def embed(data: bytes, record: bytes) -> bytes:
    """`data` is what `write.build` returned. No address changes, and the build ID is made anew."""
    old = Headers(data)
    if notes.read(old, notes.MARK) is None or notes.read(old, notes.RECORD) is not None:
        raise InternalError("only a new output can be given a record")
    # The notes end the last segment, and only sections that are not loaded, and any trailer, follow them.
    load, note = old.loads[-1], notes.pack(notes.RECORD, record)
    address, offset = load.address + load.size, load.offset + load.size
    out = bytearray(data[:offset]) + note
    for number, program in enumerate(old.programs):
        if program.type in (elf.PT_LOAD, elf.PT_NOTE) and program.address + program.size == address:
            grown = replace(program, file_size=program.size + len(note), size=program.size + len(note))
            at = old.file.program_offset + number * program.FORMAT.size
            out[at : at + program.FORMAT.size] = grown.pack()
    if old.sections:
        sections, index = list(old.sections), old.file.names_index
        names = old.contents(sections[index])
        sections.append(SectionHeader(len(names), elf.SHT_NOTE, elf.SHF_ALLOC, address, offset, len(note), 0, 0, 4))
        for number, section in enumerate(old.sections):
            if section.offset >= offset and section.type != elf.SHT_NOBITS:
                contents = names + _SECTION if number == index else old.contents(section)
                out = out.ljust(align(len(out), 8), b"\0")
                sections[number] = replace(section, offset=len(out), size=len(contents))
                out += contents
        out = out.ljust(align(len(out), 8), b"\0")
        header = replace(old.file, section_offset=len(out), section_count=len(sections))
        out[: header.FORMAT.size] = header.pack()
        out += b"".join(section.pack() for section in sections)
    sealed = notes.with_own_build_id(bytes(out) + old.trailer())
    check_output(data, sealed, Changes({address: (elf.PF_R, note)}))
    return sealed
