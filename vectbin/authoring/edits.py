"""Change the strings of a policy file in place, so that its comments and layout stay."""

import re
from collections.abc import Sequence
from typing import Any

from vectbin.authoring.model import CarriedPolicy, Review
from vectbin.policy.source import REVIEW, Route, TomlTable
from vectbin.policy.write import quoted
from vectbin.support.text import printable

_COMMA = re.compile(r"(?:\s|#.*)*, ?")


class Edits:
    def __init__(self, table: TomlTable) -> None:
        self._table = table
        self._changes: dict[Route, Sequence[str]] = {}
        self._doubts: dict[Route, list[str]] = {}

    def old(self, route: Route) -> str:
        return str(self._value(route))

    def is_list(self, route: Route) -> bool:
        return route[0] in self._table.value and isinstance(self._value(route), list)

    def _value(self, route: Route) -> Any:
        value: Any = self._table.value
        for step in route:
            value = value[step]
        return value

    def put(self, route: Route, items: Sequence[str], doubt: str | None = None) -> None:
        """Only a member of a list can be given no item, or several."""
        self._changes[route] = items
        self.doubt(route, doubt)

    def doubt(self, route: Route, why: str | None) -> None:
        if why:
            self._doubts.setdefault(route, []).append(why)

    def finish(self) -> CarriedPolicy:
        text, spans = self._table.text, self._table.spans
        reviews, pieces = [], []
        for route in sorted(self._doubts, key=spans.__getitem__):
            carried = tuple(self._changes.get(route, [self.old(route)]))
            review = Review(self._table.where(*route), self.old(route), carried, "; ".join(self._doubts[route]))
            line = text.rfind("\n", 0, spans[route][0]) + 1
            indent = text[line : len(text) - len(text[line:].lstrip(" \t"))]
            note = f"{'was' if carried else 'left out'} {quoted(review.entry)}: {printable(review.why)}"
            reviews.append(review)
            pieces.append((line, line, f"{indent}{REVIEW}: {note}\n"))
        for route, items in self._changes.items():
            start, stop = spans[route]
            comma = None if items else _COMMA.match(text, stop)
            if list(items) != [self.old(route)]:
                pieces.append((start, comma.end() if comma else stop, ", ".join(map(quoted, items))))
        written, position = [], 0
        for start, stop, new in sorted(pieces, key=lambda piece: piece[:2]):
            written += [text[position:start], new]
            position = max(stop, position)
        return CarriedPolicy("".join(written) + text[position:], tuple(reviews))
