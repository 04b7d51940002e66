"""The routine that runs when a hardened file is loaded."""

from collections.abc import Sequence

from vectbin.elf.layout import SegmentLayout
from vectbin.emit.assembler import stub_source
from vectbin.emit.descriptor import LEVELS, LIMIT_AT
from vectbin.options import TARGETS
from vectbin.support.cpu import Target

_FEATURES = {"avx512": "AVX-512", "avx2": "AVX2", "sse2": "SSE2"}
NO_ZMM_AT = 1
"""From `Layout.data_address`, the byte by which the avx2 variant knows that it may use `vzeroupper`."""


def startup_assembly(layout: SegmentLayout, targets: Sequence[Target] = TARGETS[:1]) -> str:
    """Text that defines `startup`, and `unchecked`, which skips the check for the lowest of `targets`.

    It is for code that has the label `origin` at `layout.code_address`. Both choose among several targets, and leave
    the choice in the byte at `layout.data_address`.
    """
    *better, lowest = targets
    message = f"{layout.name} was hardened by vectbin and needs {_FEATURES[lowest]}, which this CPU or kernel lacks\n"
    check = f"require_level {LEVELS[lowest]}, .Lstartup_message, .Lstartup_message_end" if LEVELS[lowest] else ""
    places = f"origin-{layout.code_address - layout.data_address}, origin+{LIMIT_AT}"
    choice = f"choose_variant {places}, {', '.join(str(LEVELS[x]) for x in reversed(better))}" if better else ""
    note = f"note_no_zmm origin-{layout.code_address - layout.data_address - NO_ZMM_AT}" if "avx2" in targets else ""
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
