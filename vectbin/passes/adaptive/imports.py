"""What adaptive code knows of the C library. After any other import, a call gives up its schedule."""

from typing import Literal, NamedTuple

from vectbin.ir.registers import ARGUMENTS, RDI, RDX, RSI


class Import(NamedTuple):
    """One that keeps no pointer, synchronises with no thread of the program, and unmaps only what it frees."""

    arguments: int
    block: Literal["fill", "copy"] | None = None
    """It is done in place, and so can be a decoy. The others run only on the real path."""
    size: tuple[int, ...] = ()
    """The registers whose product is the size of the object that it returns."""
    frees: bool = False
    is_thread_local: bool = False

    @property
    def reads(self) -> tuple[int, ...]:
        return ARGUMENTS[: self.arguments]

    @property
    def is_checked(self) -> bool:
        """Whether it aborts on a length above its fourth argument."""
        return bool(self.block) and self.arguments == 4


_TABLE = (
    (Import(3, "fill"), "memset"),
    (Import(4, "fill"), "__memset_chk"),
    (Import(3, "copy"), "memcpy memmove"),
    (Import(4, "copy"), "__memcpy_chk __memmove_chk"),
    (Import(1, size=(RDI,)), "malloc _Znwm _Znam"),
    (Import(2, size=(RDI, RSI)), "calloc"),
    (Import(2, size=(RSI,)), "aligned_alloc memalign"),
    (Import(2, size=(RSI,), frees=True), "realloc"),
    (Import(3, size=(RSI, RDX), frees=True), "reallocarray"),
    (Import(2, frees=True), "free _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm"),
    (Import(1, is_thread_local=True), "__tls_get_addr __errno_location"),
    (Import(0), "__stack_chk_fail abort getpid rand random __ctype_b_loc __ctype_toupper_loc __ctype_tolower_loc"),
    (Import(3), "strlen strchr strcmp strncmp memcmp bcmp memchr toupper tolower time clock_gettime"),
    (Import(3), "explicit_bzero __explicit_bzero_chk posix_memalign malloc_usable_size getrandom getentropy"),
)
IMPORTS = {name: model for model, names in _TABLE for name in names.split()}
RETURNS_TWICE = ("setjmp", "getcontext", "swapcontext", "vfork")
"""The ends of their names."""
