"""Where a process's allocator takes its sizes.

A secret size is shown to it, and goes no further. Otherwise its lists would become secret, and so every later pointer.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from iced_x86 import Register

from vectbin.elf.headers import PAGE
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


def allocator_in(mappings: Iterable[MapsEntry]) -> dict[int, Sizes]:
    """By the addresses of its functions."""
    ordered = sorted(mappings, reverse=True)
    starts = {mapping.path: mapping.start for mapping in ordered}
    modules = {mapping.path for mapping in ordered if mapping.executable and mapping.is_file}
    return {starts[path] + offset: sizes for path in modules for offset, sizes in _defined_by(path).items()}


@cache
def _defined_by(path: str) -> dict[int, Sizes]:
    """By their offsets from the module's first page."""
    with suppress(OSError, ELFError), Path(path).open("rb") as stream:
        elf = ELFFile(stream)
        first = min((segment["p_vaddr"] & -PAGE for segment in elf.iter_segments("PT_LOAD")), default=0)
        for table in elf.iter_sections("SHT_GNU_HASH"):
            found = ((table.get_symbol(name), sizes) for name, sizes in _SIZES.items())
            return {x["st_value"] - first: sizes for x, sizes in found if x and x["st_shndx"] != "SHN_UNDEF"}
    return {}
