"""Tell the paths that surely abort from those that only end in `abort` if an error handler lets them."""

import re
from collections.abc import Callable

from vectbin.ir.function import Block, CallResult, Ending, Function

_STAYING = re.compile(
    r"(__)?v?(f|d|s|sn|as)?printf(_chk)?|(f?puts|f?putc|putchar|fwrite|fflush)(_unlocked)?|writev?|perror|v?warnx?"
    r"|(__)?v?syslog(_chk)?|(__xpg_)?strerror(_r)?|d?c?gettext|backtrace(_symbols(_fd)?)?|getpid|fileno|f?close"
    r"|(__)?(mem(cpy|move|set|cmp)|str(n?len|n?cpy|n?cat|n?cmp|r?chr)|explicit_bzero)(_chk)?|bzero"
    r"|malloc|calloc|free|_Zd[la]Pvm?|munmap|munlock|pthread_mutex_(un)?lock"
    r"|__errno_location|__tls_get_addr|__cxa_(begin|end)_catch"
)
"""The imports that run none of the caller's code and throw nothing."""
_CALLS = (Ending.CALL, Ending.TAIL_CALL)


def ways_out(function: Function, recovered: Callable[[int], Function | None]) -> list[Block]:
    """The calls, on the way to an abort, that may leave by a callback, `longjmp` or an exception."""
    if not any(block.ending is Ending.TRAP or block.outcome is CallResult.ABORTS for block in function.blocks.values()):
        return []
    no_return = (function.blocks[at] for at in sorted(function.structure.no_return))
    return [block for block in no_return if block.ending in _CALLS and _may_leave(block, recovered)]


def _may_leave(call: Block, recovered: Callable[[int], Function | None]) -> bool:
    pending, seen = [call], set()
    while pending:
        block = pending.pop()
        if block.outcome is CallResult.ABORTS:
            continue
        if block.outcome is CallResult.LEAVES or block.callee is None:
            return True
        if block.callee.address is None:
            if not _STAYING.fullmatch(block.callee.name or ""):
                return True
        elif block.callee.address not in seen:
            seen.add(block.callee.address)
            if (callee := recovered(block.callee.address)) is None:
                return True
            pending += filter(_goes_elsewhere, callee.blocks.values())
    return False


def _goes_elsewhere(block: Block) -> bool:
    return block.ending in _CALLS or (block.ending is Ending.INDIRECT_JUMP and not block.successors)
