"""What the whole file stores in an object that one function is given, or finds through a variable."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import GLOBALS, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.layouts import ObjectLayout, Path, Relatives, path_of, variables_layout
from vectbin.analysis.taint.resemblance import fits
from vectbin.analysis.taint.variables import VariableUsers

_MOST_NAMERS = 32
_LARGEST_HEADER = 256
"""How far before a variable the code may take the address of a structure around it."""


class Write(NamedTuple):
    writer: Summary
    start: int
    stop: int
    value: Value
    is_fixed: bool
    """Whether it is a store at a fixed offset. If not, its value has no range."""


class Writers:
    """Two functions are taken to get one kind of object if their names share a word and their layouts fit."""

    def __init__(self, relatives: Relatives) -> None:
        self._relatives = relatives
        self._variables = cache(variables_layout)

    def of(self, function: int, root: Root, start: int, stop: int) -> list[Write]:
        """The stores to some bytes of an object, the function's own among them. Empty if a caller may store there."""
        first, *behind = root.lineage()
        if first == GLOBALS:
            path = tuple(link.key for link in behind)
            layouts = self._through_variable(*((path[0], path[0] + 8) if path else (start, stop)))
        else:
            path, layouts = path_of(root), self._through_argument(function, root)
        return [
            write for layout in layouts for write in _writes(layout, path) if write.start < stop and start < write.stop
        ]

    @cached_property
    def _users(self) -> VariableUsers:
        return VariableUsers(self._relatives.program)

    def _through_variable(self, start: int, stop: int) -> list[ObjectLayout]:
        image = self._relatives.program.image
        if any(s.exported and s.address < stop and start < s.address + s.size for s in image.symbols):
            return []
        namers = sorted(self._users.naming(start, stop, _LARGEST_HEADER))
        summaries = [self._relatives.summary(at) for at in namers] if len(namers) <= _MOST_NAMERS else []
        return [self._variables(summary) for summary in summaries if summary] if all(summaries) else []

    def _through_argument(self, function: int, root: Root) -> list[ObjectLayout]:
        relatives, own, top = self._relatives, self._relatives.summary(function), argument_root(root)
        if own is None or top is None or (mine := relatives.layouts(own).get(top)) is None:
            return []
        kin = (relatives.summary(other) for other in relatives.of(function) if relatives.shared_words(function, other))
        theirs = (layout for summary in kin if summary for layout in relatives.layouts(summary).values())
        return [mine, *(layout for layout in theirs if layout.writes and fits(relatives, layout, mine))]


def _writes(layout: ObjectLayout, path: Path) -> Iterator[Write]:
    for (where, start, stop), value, is_fixed in layout.writes:
        if where == path:
            yield Write(layout.summary, start, stop, value, is_fixed)
