"""Set Python up for work that recurses deeply, and makes millions of calls and objects."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from vectbin.support.collector import seldom_collecting

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_RECURSION_LIMIT = 10_000
"""The analysis follows calls by recursion, to a depth that it limits itself."""
_FRAME_WORDS = 1 << 18
"""CPython keeps frames in chunks of 16 KiB, and maps and unmaps one for each call that crosses into it. A loop at such
a depth spends half its time in the kernel. A frame this large gets a chunk of twice its size, which holds all below it.
"""


def tuned(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    def run(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            with seldom_collecting():
                return work(*args, **keywords)
        finally:
            sys.setrecursionlimit(limit)

    run.__code__ = run.__code__.replace(co_stacksize=_FRAME_WORDS)
    return wraps(work)(run)
