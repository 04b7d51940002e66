"""Code that cannot move, because its language's runtime looks up return addresses in tables of its own."""

from vectbin.elf import notes
from vectbin.elf.image import Image
from vectbin.errors import InputError

_GO_BUILD_ID: notes.Kind = (b"Go\0\0", 4)
_GO_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo")
_GO_REASON = "Go's runtime walks stacks by tables of its own, so it cannot run a copy of a Go function"
_OCAML_REASON = "OCaml's collector walks stacks by tables of its own, so it cannot run a copy of an OCaml function"


class Runtimes:
    def __init__(self, image: Image) -> None:
        self._frames, self._has_go = image.frames, _has_go(image)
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
        return _OCAML_REASON if any(start <= function < end for start, end in self._ocaml) else None


def check_whole_file(image: Image) -> None:
    """Go's functions are not even found, so a result for the whole file would leave out most of it."""
    if _has_go(image):
        raise InputError(f"{image.path}: written in Go. {_GO_REASON}; name any C functions in it with --function")


def _has_go(image: Image) -> bool:
    headers = image.headers
    return notes.read(headers, _GO_BUILD_ID) is not None or any(map(headers.section, _GO_SECTIONS))
