"""For tests of stubs that run without AVX-512: a driver with the tracer, and a region that the driver controls."""

from pathlib import Path

from tests.support import build
from tools.corpus.model import CORPUS

IN_REGION = "mov r10, [rsp+8]; test r10, r10; jnz 9f; ret; 9: "
"""What follows this runs only if the seventh argument, left in r10, is not zero."""


def traced_program(folder, beside, name, *defines):
    """Build the C file `name`, which lies beside the file `beside`, with `corpus/tracer`."""
    tracer = CORPUS / "tracer"
    flags = ["-O2", "-rdynamic", *defines, f"-I{tracer}", *map(str, sorted(tracer.glob("*.c"))), "-lZydis"]
    return build.program(folder / "driver", Path(beside).with_name(name).read_text(), flags=flags)
