"""Relate the arguments and globals of a policy to the analysis's objects and labels."""

from collections.abc import Iterable

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT
from vectbin.analysis.domain.place_names import by_value
from vectbin.analysis.domain.roots import ANYWHERE, FAR, FRAME, GLOBALS, Kind, Root
from vectbin.ir.registers import ARGUMENTS
from vectbin.policy.model import Argument, Global

Place = Argument | Global


def stack_offset(index: int) -> int:
    """Where an argument past the registers is, from the stack pointer on entry."""
    return FIRST_STACK_ARGUMENT + 8 * (index - len(ARGUMENTS))


def locate(place: Place) -> tuple[Root, int, int]:
    """The object and its bytes. With no bounds at all, they are those on both sides of the pointer."""
    if isinstance(place, Global):
        root, base = GLOBALS, place.address
    elif place.index < len(ARGUMENTS):
        root, base = Root(Kind.INPUT, ARGUMENTS[place.index]), 0
    else:
        root, base = Root(Kind.INPUT, stack_offset(place.index), FRAME), 0
    for offset in place.path:
        root, base = Root(Kind.INPUT, ANYWHERE if offset is None else base + offset, root), 0
    if place.stop is None:
        return root, place.start or -FAR, FAR
    return root, base + place.start, base + place.stop


def touches(source: Source, place: Place) -> bool:
    """Whether an input may hold some of a place's bytes."""
    if isinstance(place, Argument) and not place.pointee:
        first = by_value(source)
        last = by_value(source._replace(start=source.stop - 1)) if source.root == FRAME else first
        return first is not None and last is not None and first <= place.index <= last
    if source.kind not in ("field", "span", "reach"):
        return False
    root, start, stop = locate(place)
    mine, theirs = source.root.lineage(), root.lineage()
    if len(mine) > len(theirs) or not all(map(_may_be, mine, theirs)):
        return False
    return source.start < stop and start < source.stop if len(mine) == len(theirs) else source.kind == "reach"


def lies_within(source: Source, place: Place) -> bool:
    if isinstance(place, Argument) and not place.pointee:
        return source.kind != "stream" and by_value(source) == place.index
    root, start, stop = locate(place)
    mine, theirs = source.root.lineage(), root.lineage()
    same = len(mine) == len(theirs) and all(_is(a, b) for a, b in zip(mine, theirs, strict=True))
    return source.kind in ("field", "span", "reach") and same and start <= source.start and source.stop <= stop


def pointer_fields(places: Iterable[Place]) -> set[Source]:
    """The fields that these places say are pointers."""
    links = (link for place in places if place.path for link in locate(place)[0].lineage()[-len(place.path) :])
    return {Source.pointer_to(link) for link in links if link.key != ANYWHERE}


def _is(link: Root, named: Root) -> bool:
    return link.kind is named.kind and (named.key in (link.key, ANYWHERE))


def _may_be(link: Root, named: Root) -> bool:
    return _is(link, named) or (_is(named, link) and bool(named.parent))
