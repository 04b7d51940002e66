"""The routine that runs when a hardened file is loaded."""

from vectbin.elf.layout import Layout
from vectbin.emit.assembler import stub_source


def startup_assembly(layout: Layout) -> str:
    """Text that defines `startup`, and `unchecked`, which skips the CPU check.

    It is for code that has the label `origin` at `layout.code_address`.
    """
    message = f"{layout.name} was hardened by vectbin and needs AVX-512, which this CPU or kernel lacks\n"
    chain = "ret" if layout.old_startup is None else f"jmp origin - {layout.code_address - layout.old_startup:#x}"
    # Numbers rather than a string, since the name comes from the input file.
    return f"""{stub_source("startup.s")}
startup:
    endbr64
    require_avx512 .Lstartup_message, .Lstartup_message_end
unchecked:
    endbr64
    {chain}
.Lstartup_message:
    .byte {", ".join(map(str, message.encode()))}
.Lstartup_message_end:
"""
