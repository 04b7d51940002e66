"""The code of a process's other modules that a run treats apart.

A secret size is shown to the allocator, and goes no further. Otherwise its lists would become secret, and so every
later pointer. The C library branches on a secret to print or compare it, and builds nothing by that.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from iced_x86 import Register

from vectbin.elf.headers import PAGE
from vectbin.learning.shadow import STEERS, Writer, of_register, state
from vectbin.verification.tracer.ptrace import MapsEntry

Sizes = tuple[int, ...]
"""The registers whose secrets end at a function."""

_SIZES: dict[str, Sizes] = {
    "malloc": (Register.RDI,),
    "calloc": (Register.RDI, Register.RSI),
    "realloc": (Register.RSI,),
    "aligned_alloc": (Register.RSI,),
    "posix_memalign": (Register.RDX,),
    "free": (Register.RDI,),
}
_START = "__libc_start_main"


class Modules:
    def __init__(self, mappings: Iterable[MapsEntry] = ()) -> None:
        ordered = sorted(mappings, reverse=True)
        starts = {mapping.path: mapping.start for mapping in ordered}
        code = [(mapping, _defined_by(mapping.path)) for mapping in ordered if mapping.executable and mapping.is_file]
        self.allocator = {
            starts[x.path] + defined[name]: _SIZES[name] for x, defined in code for name in defined.keys() & _SIZES
        }
        """By the addresses of its functions."""
        self._c_library = [range(x.start, x.end) for x, defined in code if _START in defined]

    def is_c_library(self, address: int) -> bool:
        return any(address in code for code in self._c_library)


def swallow(sizes: Sizes) -> bytes:
    """Code that leaves in `STEERS` if one of the registers is secret, and makes them public."""
    out, places = Writer(), list(filter(None, map(of_register, sizes)))
    out.gather(places)
    out.fill([state(STEERS)])
    out.gather(())
    out.fill(places)
    return out.take()


@cache
def _defined_by(path: str) -> dict[str, int]:
    """With their offsets from the module's first page."""
    with suppress(OSError, ELFError), Path(path).open("rb") as stream:
        elf = ELFFile(stream)
        first = min((segment["p_vaddr"] & -PAGE for segment in elf.iter_segments("PT_LOAD")), default=0)
        for table in elf.iter_sections("SHT_GNU_HASH"):
            found = filter(None, map(table.get_symbol, (*_SIZES, _START)))
            return {x.name: x["st_value"] - first for x in found if x["st_shndx"] != "SHN_UNDEF"}
    return {}
