"""Change all the text of a finished report in one way."""

from collections.abc import Callable, Container
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

from vectbin.elf.image import Image
from vectbin.support.demangle import MANGLED, readable

T = TypeVar("T")

_GIVEN = {"instruction", "source", "policy", "options", "input", "output", "original", "hardened", "file", "files"}
"""The fields that hold what the user or the file said."""
_TO_PASTE = {"remedy", "policy_lines"}


def reworded(
    report: T, change: Callable[[str, str], str], kept: Container[str], finish: Callable[[Any], Any] = lambda x: x
) -> T:
    """`change` is given a field's name and a text in it, but for those `kept`. `finish` then gets each record."""

    @cache
    def visit(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return change(key, value)
        if isinstance(value, tuple):
            return tuple(visit(key, item) for item in value)
        if not is_dataclass(value) or isinstance(value, type):
            return value
        fields = ((name, old) for name, old in vars(value).items() if name not in _GIVEN and name not in kept)
        return finish(replace(value, **{name: visit(name, old) for name, old in fields}))

    changed: T = visit.__wrapped__("", report)
    return changed


def demangled(report: T, image: Image) -> T:
    """With readable names. What is meant to be pasted keeps its symbols, which are exact and need no quotes."""

    def shown(symbol: str) -> str:
        name, places = readable(symbol), {found.address for found in image.symbols_by_name.get(symbol, ())}
        if len(places) == 1 and any(other.address not in places for other in image.symbols_named(name)):
            return f"{name}@{(at := places.pop()) - image.file_at(at).base:#x}"
        return name

    def change(key: str, text: str) -> str:
        mark = "`" * (key == "reason")  # so that the sentence can be told from a name with spaces
        return MANGLED.sub(lambda x: x[0] if (name := shown(x[0])) == x[0] else f"{mark}{name}{mark}", text)

    names = (*image.symbols_by_name, *(slot.symbol or "" for slot in image.relocations.values()))
    return reworded(report, change, _TO_PASTE) if any(map(MANGLED.match, names)) else report
