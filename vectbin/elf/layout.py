"""Where added segments go: above everything that the file has, so that no address in it changes.

data_address     rw-  zeros, if any are asked for; then the reserved ones, which the file does not hold
code_address     r-x  the added code
after the code   r--  unwind tables, the dynamic tables that moved, and the notes that mark the file
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vectbin.elf import headers as elf
from vectbin.elf import limits
from vectbin.elf.bindings import Binding
from vectbin.elf.headers import align
from vectbin.elf.image import Image
from vectbin.elf.unwind.cfi import Row
from vectbin.elf.unwind.reader import UnwindFrame
from vectbin.errors import InputError

MAX_DATA_SIZE = 64 << 10


@dataclass(frozen=True)
class SegmentLayout:
    data_address: int
    code_address: int
    old_startup: int | None  # what the startup routine must jump to: the old entry point or DT_INIT
    name: str  # what to call the file in a message at run time

    @property
    def reserved(self) -> range:
        return range(self.data_address + MAX_DATA_SIZE, self.code_address)


@dataclass(frozen=True)
class CopiedFrame:
    """Added code from `start` to `end` that unwinds as `original` does."""

    original: UnwindFrame
    start: int
    end: int
    rows: Sequence[Row]  # (new address, the state from there on)
    origins: Sequence[tuple[int, int]]  # (new address, address of the original instruction), sorted
    pads: Mapping[int, int]  # old landing pad -> new; any other pad stays where it is


@dataclass(frozen=True)
class Addition:
    code: bytes  # loaded at SegmentLayout.code_address
    patches: Mapping[int, bytes]  # what to overwrite, by address
    frames: Sequence[CopiedFrame]
    startup: int  # runs at load, ahead of SegmentLayout.old_startup
    redirects: Mapping[int, int] = field(default_factory=dict)  # old function -> new, in symbols and relocations
    data_size: int = 0  # zeroed, writable bytes at SegmentLayout.data_address
    names: Mapping[int, str] = field(default_factory=dict)  # start of a copy -> its name in debuggers and profilers
    bindings: Mapping[int, Binding] = field(default_factory=dict)  # by the added variable that gets each
    imports: Mapping[int, str] = field(default_factory=dict)  # added variable -> a symbol to import weakly into it


def plan_layout(image: Image, reserved: int = 0) -> SegmentLayout:
    headers = image.headers
    if image.hardened:
        raise InputError(f"{image.path}: already hardened by vectbin; give the original file")
    # Staying above the end of the file too lets program headers that must be appended have an offset that matches.
    data_address = align(limits.end_of(headers))
    dynamic = headers.dynamic
    old_startup = image.entry if image.is_program else dynamic.get(elf.DT_INIT)
    if old_startup is not None and not any(s.executable and s.start <= old_startup < s.end for s in image.segments):
        raise InputError(f"{image.path}: corrupt headers: it starts at {old_startup:#x}, where there is no code")
    return SegmentLayout(data_address, data_address + MAX_DATA_SIZE + reserved, old_startup, _name(image, dynamic))


def _name(image: Image, dynamic: dict[int, int]) -> str:
    # Not the file's name, so that the output depends on the input's contents alone.
    if elf.DT_SONAME in dynamic and elf.DT_STRTAB in dynamic:
        soname = image.read(dynamic[elf.DT_STRTAB] + dynamic[elf.DT_SONAME], 256).partition(b"\0")[0]
        if soname:
            return soname.decode(errors="replace")
    return "this program" if image.is_program else "a library of this program"
