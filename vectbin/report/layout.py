"""Share one screen among lists of any length."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from vectbin.support.text import clip, count, printable, width

COLUMNS = 100
ROWS = 40


@dataclass(frozen=True)
class Section:
    heading: str
    items: Sequence[Sequence[str]]
    """The lines of each item, most important item first."""
    noun: str
    share: int = 1
    """Items gained in each round of sharing out the rows."""
    above: Sequence[str] = ("",)
    """The lines before the heading."""

    def lines(self, shown: int) -> list[str]:
        lines = [*self.above, self.heading, *(line for item in self.items[:shown] for line in item)]
        if shown < len(self.items):
            lines.append(f"  and {count(len(self.items) - shown, f'more {self.noun}')}")
        return lines


def fit(sections: Sequence[Section], rows: int) -> list[str]:
    """At least one item of each section that has any, then more in turn while they fit."""
    sections = [section for section in sections if section.items]
    paced = (((n + 1) / section.share, index) for index, section in enumerate(sections) for n in range(section.share))
    turns = [index for _, index in sorted(paced)]

    def lines(shown: list[int]) -> list[str]:
        return [line for section, number in zip(sections, shown, strict=True) for line in section.lines(number)]

    shown = [1] * len(sections)
    for index in turns * rows:
        more = [number + (other == index) for other, number in enumerate(shown)]
        if len(lines(more)) <= rows:
            shown = more
    return lines(shown)


def wrap(lead: str, text: str) -> list[str]:
    """`text` after `lead`, on two lines at most."""
    room = COLUMNS - len(lead)
    first, *rest = _broken(text, room)
    lines = [lead + clip(first, room)]
    if rest:
        lines.append(" " * len(lead) + clip(" ".join(rest), room))
    return lines


def wrap_whole(lead: str, text: str, rows: int) -> list[str] | None:
    """The same with nothing left out, or None if that does not fit in so many `rows`."""
    first, *rest = _broken(text, COLUMNS - len(lead))
    lines = [lead + first, *(" " * len(lead) + line for line in rest)]
    return lines if len(lines) <= rows and max(map(width, lines)) <= COLUMNS else None


def _broken(text: str, room: int) -> list[str]:
    return textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False) or [""]
