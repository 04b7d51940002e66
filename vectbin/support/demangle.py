"""The names of C++ and Rust functions as their authors wrote them."""

import re
from functools import lru_cache

import pydemumble

MANGLED = re.compile(r"(?<![\w.$])_[ZR][\w.$]*\w", re.ASCII)
_BACK_REFERENCE = re.compile(r"[STB][0-9A-Za-z]{0,2}_")
_LONGEST, _MOST_REFERENCES = 2048, 24
"""Each back-reference can multiply the length of the result, so a short symbol could fill all memory."""
_ARGUMENTS = re.compile(r"\((?!\.\w)(?:[^()]|\([^()]*\))*\)[ a-z&]*$")
"""Not the `(.cold)` of a part or a clone, which is another function."""
_LINKER_SUFFIX = re.compile(r"\.llvm\.\w+$")


@lru_cache(maxsize=1 << 16)
def readable(symbol: str) -> str:
    """The symbol itself if it is not mangled, or too tangled."""
    is_modest = len(symbol) <= _LONGEST and len(_BACK_REFERENCE.findall(symbol)) <= _MOST_REFERENCES
    name: str = pydemumble.demangle(_LINKER_SUFFIX.sub("", symbol)) if MANGLED.fullmatch(symbol) and is_modest else ""
    return name if 0 < len(name) <= _LONGEST else symbol


def without_arguments(name: str) -> str:
    return _ARGUMENTS.sub("", name)


def squeezed(name: str) -> str:
    """Demanglers differ in their spaces."""
    return name.replace(" ", "")
