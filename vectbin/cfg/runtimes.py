"""Code that cannot move, because something else holds its addresses or uses its bytes."""

import struct
from collections.abc import Iterator

from vectbin.cfg.code_readers import code_readers
from vectbin.elf import notes
from vectbin.elf.image import Image
from vectbin.errors import InputError

_GO_BUILD_ID: notes.NoteKind = (b"Go\0\0", 4)
_GO_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo")
_GO_REASON = "Go's runtime walks stacks by tables of its own, so it cannot run a copy of a Go function"
_OCAML_REASON = "OCaml's collector walks stacks by tables of its own, so it cannot run a copy of an OCaml function"
_RESTARTABLE = struct.Struct("<8xQ16x")  # the start of a `struct rseq_cs`


class Runtimes:
    def __init__(self, image: Image) -> None:
        self._image, self._frames, self._has_go = image, image.frames, _has_go(image)
        self._restartable = {image.frames.at(start) for start in _restartable_sequences(image)}
        places = {symbol.name: symbol.address for symbol in image.symbols if symbol.name.startswith("caml")}
        self._ocaml = [
            (start, places.get(name.removesuffix("begin") + "end", start))
            for name, start in places.items()
            if name.endswith("code_begin")
        ]

    def objection(self, function: int) -> str | None:
        """Why the function must stay where it is."""
        # The C in a Go file has unwind entries, and the Go has none.
        if self._has_go and self._frames.at(function) is None:
            return _GO_REASON
        image = self._image
        if image.headers.section(".llvm_stackmaps"):
            return "a runtime finds return addresses in the file's stack maps, which do not cover a copy"
        if self._frames.at(function) in self._restartable:
            return "it has a restartable sequence, which the kernel would not restart in a copy"
        if any(start <= address < end for address in image.unprotected for start, end in image.code_ranges):
            return "the file makes its own code writable, and a copy would miss the changes"
        if function in code_readers(image).values():
            return "the file reads this function's bytes, which a jump to a copy would change"
        return _OCAML_REASON if any(start <= function < end for start, end in self._ocaml) else None


def check_whole_file(image: Image) -> None:
    """Go's functions are not even found, so a result for the whole file would leave out most of it."""
    if _has_go(image):
        raise InputError(f"{image.path}: written in Go. {_GO_REASON}; name any C functions in it with --function")


def _restartable_sequences(image: Image) -> Iterator[int]:
    section = image.headers.section("__rseq_cs")
    if section is None:
        return
    data = image.headers.contents(section)
    for offset in range(0, len(data) - _RESTARTABLE.size + 1, _RESTARTABLE.size):
        slot = image.relocations.get(section.address + offset + 8)
        yield slot.target if slot and slot.target else _RESTARTABLE.unpack_from(data, offset)[0]


def _has_go(image: Image) -> bool:
    headers = image.headers
    return notes.read(headers, _GO_BUILD_ID) is not None or any(map(headers.section, _GO_SECTIONS))
