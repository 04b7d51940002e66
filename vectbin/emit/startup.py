"""The routine that runs when a hardened file is loaded."""

from collections.abc import Iterable, Sequence

from vectbin.elf.image import Image
from vectbin.elf.layout import SegmentLayout
from vectbin.elf.weak_imports import can_import
from vectbin.emit.assembler import stub_source
from vectbin.emit.descriptor import LEVELS, LIMIT_AT
from vectbin.passes.unit import Target

_NO_ZMM_AT, _THREADS_AT = 1, 8
SHARED_DATA = 16
"""The bytes of data that come before each variant's own: the choice, `no_zmm`, and the pointer `single_threaded`."""


def notes_zmm(targets: Iterable[Target]) -> bool:
    """Whether a variant needs the byte `no_zmm`, by which 256-bit code knows that it may use `vzeroupper`."""
    return any(target.vector_bits == 256 for target in targets)


def startup_symbols(layout: SegmentLayout) -> list[str]:
    """What the routine and every variant need defined."""
    return [
        f".set origin, file + {layout.code_address:#x}",
        f".set no_zmm, file + {layout.data_address + _NO_ZMM_AT:#x}",
        f".set single_threaded, file + {layout.data_address + _THREADS_AT:#x}",
    ]


def thread_import(image: Image, layout: SegmentLayout) -> dict[int, str]:
    """What the loader fills `single_threaded` from. Where it cannot, or the C library lacks that, it stays zero."""
    return {layout.data_address + _THREADS_AT: "__libc_single_threaded"} if can_import(image.headers) else {}


def startup_assembly(layout: SegmentLayout, targets: Sequence[Target]) -> str:
    """Text that defines `startup`, and `unchecked`, which skips the check for the lowest of `targets`.

    It needs `startup_symbols`. Both choose among several targets, and leave the choice in the byte at
    `layout.data_address`.
    """
    *better, lowest = targets
    message = f"{layout.name} was hardened by vectbin and needs {lowest.title}, which this CPU or kernel lacks\n"
    check = (
        f"require_level {LEVELS[lowest.name]}, .Lstartup_message, .Lstartup_message_end" if LEVELS[lowest.name] else ""
    )
    places = f"origin-{layout.code_address - layout.data_address}, origin+{LIMIT_AT}"
    choice = f"choose_variant {places}, {', '.join(str(LEVELS[x.name]) for x in reversed(better))}" if better else ""
    note = "note_no_zmm no_zmm" * notes_zmm(targets)
    chain = "ret" if layout.old_startup is None else f"jmp origin - {layout.code_address - layout.old_startup:#x}"
    # Numbers rather than a string, since the name comes from the input file.
    return f"""{stub_source("startup.s")}
startup:
    endbr64
    {check}
unchecked:
    endbr64
    {note}
    {choice}
    {chain}
.Lstartup_message:
    .byte {", ".join(map(str, message.encode()))}
.Lstartup_message_end:
"""
