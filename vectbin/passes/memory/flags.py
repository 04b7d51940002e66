"""Keep the program's flags around a stub's arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RAX
from vectbin.ir import registers


@contextmanager
def keeping_flags(code: Builder, live: int) -> Iterator[None]:
    """None of the program's registers changes at the start, and at the end only rax does."""
    if not live & registers.FLAGS:
        yield
        return
    kept = code.general("flags")
    code.put("mov", kept, code.claim(RAX))
    code.macro("flags_to_rax")
    code.put("xchg", kept, RAX)
    yield
    code.put("mov", RAX, kept)
    code.macro("flags_from_rax")
