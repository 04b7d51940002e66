"""The notes that identify a file: its build ID, vectbin's mark, and the record that an output carries."""

import hashlib
import struct
from collections.abc import Iterator

from vectbin.elf import headers as elf
from vectbin.elf.headers import Headers, align

NoteKind = tuple[bytes, int]  # owner and type

BUILD_ID: NoteKind = (b"GNU\0", 3)
MARK: NoteKind = (b"vectbin\0", 1)
RECORD: NoteKind = (b"vectbin\0", 2)

BUILD_ID_SIZE = 20
_HEADER = struct.Struct("<III")  # owner's size, contents' size, type
_MAX_NOTES = 256


def pack(kind: NoteKind, contents: bytes = b"") -> bytes:
    owner, number = kind
    return _HEADER.pack(len(owner), len(contents), number) + owner + contents.ljust(align(len(contents), 4), b"\0")


def read(headers: Headers, kind: NoteKind) -> bytes | None:
    place = next(_places(headers, kind), None)
    return None if place is None else headers.data[place]


def read_build_id(headers: Headers) -> bytes | None:
    return next((headers.data[place] for place in _build_ids(headers)), None)


def with_own_build_id(data: bytes) -> bytes:
    """The file with a hash of its contents as its build ID, which keeps its length."""
    out = bytearray(data)
    places = _build_ids(Headers(data))
    digest = hashlib.shake_256(data)
    for place in places:
        out[place] = digest.digest(place.stop - place.start)
    return bytes(out)


def _build_ids(headers: Headers) -> list[slice]:
    return [place for place in _places(headers, BUILD_ID) if place.stop > place.start]


def _places(headers: Headers, kind: NoteKind) -> Iterator[slice]:
    """Where the file holds the contents of such notes. Some linkers leave a note out of every PT_NOTE."""
    areas = [(p.offset, p.file_size, p.alignment) for p in headers.programs if p.type == elf.PT_NOTE]
    areas += [(s.offset, s.size, s.alignment) for s in headers.sections if s.type == elf.SHT_NOTE]
    for start, size, alignment in areas[:_MAX_NOTES]:
        at, end, step = start, min(start + size, len(headers.data)), 8 if alignment == 8 else 4
        for _ in range(_MAX_NOTES):
            if at + _HEADER.size > end:
                break
            owner_size, contents_size, number = _HEADER.unpack_from(headers.data, at)
            owner = at + _HEADER.size
            contents = at + align(_HEADER.size + owner_size, step)
            if contents + contents_size > end:
                break
            if (number, owner_size) == (kind[1], len(kind[0])) and headers.data.startswith(kind[0], owner):
                yield slice(contents, contents + contents_size)
            at = contents + align(contents_size, step)
