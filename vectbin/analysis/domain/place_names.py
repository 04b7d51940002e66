"""Name a function's inputs the way `--secret` does."""

from functools import lru_cache

from vectbin.analysis.domain.intervals import CACHED
from vectbin.analysis.domain.labels import ANY, OPENED, Source
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT
from vectbin.analysis.domain.roots import ANYWHERE, FAR, FRAME, GLOBALS, Kind, Root
from vectbin.errors import InputError
from vectbin.ir import registers
from vectbin.policy.grammar import parse_place

_NAMES = {Kind.FRAME: "stack", Kind.THREAD_DATA: "thread-local data"}
_ANY_INDEX = 1 << 31
"""An end this far off is the range of an index's type, and not the size of anything."""


def argument_index(root: Root) -> int | None:
    """Which argument a root is the value of."""
    if root.kind is not Kind.INPUT:
        return None
    if root.parent == FRAME and root.key != ANYWHERE:
        return len(registers.ARGUMENTS) + int(root.key - FIRST_STACK_ARGUMENT) // 8
    return registers.ARGUMENTS.index(root.key) if not root.parent and root.key in registers.ARGUMENTS else None


@lru_cache(maxsize=CACHED)
def argument_root(root: Root) -> Root | None:
    """The argument through which an object is reached."""
    return next((link for link in root.lineage() if argument_index(link) is not None), None)


def by_value(source: Source) -> int | None:
    """Which argument a source is the value of."""
    if source.kind == "register":
        return argument_index(Root(Kind.INPUT, source.start))
    return argument_index(Root(Kind.INPUT, source.start, FRAME)) if source.root == FRAME else None


def vector_index(source: Source) -> int | None:
    """Which vector register's argument a source is part of."""
    if source.kind != "register" or source.start not in registers.VECTOR_ARGUMENTS:
        return None
    return registers.VECTOR_ARGUMENTS.index(source.start) // len(registers.vector_parts(0))


def describe_object(root: Root) -> str:
    index = argument_index(root)
    if index is not None:
        return f"arg{index}"
    if root.kind is Kind.INPUT and root.parent == GLOBALS and root.key != ANYWHERE:
        return f"global:{root.key:#x}[0]->"
    if root.kind is Kind.INPUT and root.parent:
        return f"{describe_object(root.parent)}[{':' if root.key == ANYWHERE else root.key}]->"
    if root.kind is Kind.INPUT:
        return registers.general_name(root.key)
    return str(root.key) if root.kind is Kind.IMPORT else _NAMES.get(root.kind, root.kind.name.lower())


def describe_bytes(source: Source) -> str:
    if source.kind == "unknown":
        return "memory behind a pointer that could not be followed"
    if source.kind == "stream" and source.start < OPENED:
        return f"what {source.root.key or 'code that is not analysed'} returns or fills"
    if source.kind == "stream":
        origin = {0: "standard input", OPENED: "a file"}.get(source.start, f"descriptor {source.start}")
        return "bytes read" if source.start == ANY else f"bytes read from {origin}"
    if (index := vector_index(source)) is not None:
        return f"the value in xmm{index}"
    index = by_value(source)
    if index is not None and source.kind != "clobber":
        return f"arg{index}"
    if source.root == GLOBALS:
        return f"global:{source.start:#x}[0:{source.stop - source.start}]" if source.stop < FAR else "the globals"
    endless = source.stop >= _ANY_INDEX
    start = "" if source.start <= -FAR or (source.start == 0 and endless) else source.start
    stop = "" if endless else source.stop
    return f"{describe_object(source.root)}[{start}:{stop}]"


def spelled(function: str, source: Source) -> str | None:
    """An input as a policy names it. None if it has no such name."""
    text = describe_bytes(source)
    text = f"{function}:{text}" if text.startswith("arg") else text
    try:
        parse_place(text)
    except InputError:
        return None
    return text
