"""The routine that runs when a hardened file is loaded."""

from collections.abc import Iterable, Sequence

from vectbin.elf.image import Image
from vectbin.elf.layout import SegmentLayout
from vectbin.elf.system_calls import makes_system_calls
from vectbin.elf.weak_imports import can_import
from vectbin.emit.assembler import stub_source
from vectbin.emit.descriptor import AES_AT, GFNI_AT, LEVELS, LIMIT_AT
from vectbin.passes.unit import Target

_NO_ZMM_AT, _HAS_AES_AT = 1, 2
_LABELS = ("single_threaded", "rseq_size", "rseq_offset", "r_debug", "unshared", "unobserved")
_POINTERS = {label: 8 * number for number, label in enumerate(_LABELS, 1)}
"""To the C library's variables, by the labels that `stubs/` knows them by."""
_SYMBOLS = {
    "single_threaded": "__libc_single_threaded",
    "rseq_size": "__rseq_size",
    "rseq_offset": "__rseq_offset",
    "r_debug": "_r_debug",
}
SHARED_DATA = 8 + 8 * len(_POINTERS)
"""The bytes of data that come before each variant's own: the choice, `no_zmm`, `has_aes`, and those pointers."""


def notes_zmm(targets: Iterable[Target]) -> bool:
    """Whether a variant needs the byte `no_zmm`, by which 256-bit code knows that it may use `vzeroupper`."""
    return any(target.vector_bits == 256 for target in targets)


def startup_symbols(layout: SegmentLayout) -> list[str]:
    """What the routine and every variant need defined."""
    return [
        f".set origin, file + {layout.code_address:#x}",
        f".set no_zmm, file + {layout.data_address + _NO_ZMM_AT:#x}",
        f".set has_aes, file + {layout.data_address + _HAS_AES_AT:#x}",
        *(f".set {label}, file + {layout.data_address + at:#x}" for label, at in _POINTERS.items()),
    ]


def thread_imports(image: Image, layout: SegmentLayout) -> dict[int, str]:
    """What the loader fills the pointers from. Where it cannot, or the C library lacks the variable, one stays zero."""
    imports = {layout.data_address + _POINTERS[label]: symbol for label, symbol in _SYMBOLS.items()}
    return imports if can_import(image.headers) else {}


def startup_assembly(
    layout: SegmentLayout, targets: Sequence[Target], shared: Image | None = None, aes: bool = False
) -> str:
    """Text that defines `startup`, and `unchecked`, which skips the check for the lowest of `targets`.

    It needs `startup_symbols`. Both choose among several targets, and leave the choice in the byte at
    `layout.data_address`. `shared` is the file, if any of its code asks who else can see some bytes. `aes` is whether
    any can use AES-NI.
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
    return f"""{stub_source("startup.s", "sharing.s")}
startup:
    endbr64
    {check}
unchecked:
    endbr64
    {note}
    {f"note_aes has_aes, origin+{AES_AT}, origin+{GFNI_AT}" * aes}
    {f"note_sharing {makes_system_calls(shared):d}" if shared else ""}
    {choice}
    {chain}
.Lstartup_message:
    .byte {", ".join(map(str, message.encode()))}
.Lstartup_message_end:
"""
