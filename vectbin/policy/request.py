"""A policy as the user wrote it: well-formed, but not yet checked against a file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from vectbin.errors import InputError
from vectbin.policy import facts
from vectbin.policy.grammar import (
    MOST_LEARNED_HOPS,
    NamedArgument,
    NamedArray,
    NamedGlobal,
    NamedRange,
    parse_address,
    parse_function,
    parse_owned,
    parse_place,
)
from vectbin.policy.model import Input, Waiver
from vectbin.policy.source import TomlTable
from vectbin.support.arguments import strings

T = TypeVar("T")

_QUALIFIED = re.compile(r"(?P<kind>\s*(?:global:)?)(?P<file>[^!:]+)!(?P<rest>.+)", re.DOTALL)


@dataclass(frozen=True)
class Entry(Generic[T]):
    value: T
    origin: str
    """The option or the line that said so, for error messages."""
    file: str | None = None
    """The label of the file that it is about, as in `libfoo.so.1!0x1a2b`."""
    whole: T | None = None
    """What it says if that `!` is only part of a symbol."""


NamedPlace = NamedArgument | NamedGlobal


class NamedFact(NamedTuple):
    """A line under `learned`. Its entry has the file of its subject."""

    kind: facts.FactKind
    subject: NamedPlace | str | int
    target: Entry[str | int] | None = None
    detail: str = ""


@dataclass(frozen=True)
class ParsedPolicy:
    functions: tuple[Entry[str | int], ...] = ()
    secrets: tuple[Entry[NamedPlace], ...] = ()
    public: tuple[Entry[NamedPlace], ...] = ()
    tables: tuple[Entry[tuple[int, int]], ...] = ()
    loops: tuple[Entry[tuple[int, int | None]], ...] = ()
    owned: tuple[Entry[NamedPlace | NamedArray], ...] = ()
    ranges: tuple[Entry[NamedRange], ...] = ()
    declassify: tuple[Entry[NamedArgument], ...] = ()
    waive: tuple[Entry[Waiver], ...] = ()
    learned: tuple[Entry[NamedFact], ...] = ()
    inputs: tuple[Input, ...] | None = None
    main: Entry[str | int] | None = None
    build_ids: tuple[Entry[str], ...] = ()
    whole_file: bool = False
    verify: TomlTable | None = None
    """The `verify` table, unread."""
    sha256: str | None = field(default=None, compare=False)
    """Of the file's bytes."""

    def __add__(self, other: "ParsedPolicy") -> "ParsedPolicy":
        def both(mine: Any, theirs: Any) -> Any:
            if isinstance(mine, tuple) and isinstance(theirs, tuple):
                return mine + theirs
            return mine if theirs is None else mine or theirs

        return ParsedPolicy(*(both(getattr(self, part.name), getattr(other, part.name)) for part in fields(self)))


@contextmanager
def blame(origin: str) -> Iterator[None]:
    """Start the message of any input error with where the user can fix it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def parse_entry(parse: Callable[[str], T], text: str, origin: str) -> Entry[T]:
    with blame(origin):
        if (match := _QUALIFIED.fullmatch(text)) is None:
            return Entry(parse(text), origin)
        whole = None
        with suppress(InputError):
            whole = parse(text)
        return Entry(parse(match["kind"] + match["rest"]), origin, match["file"], whole)


def parse_fact(text: str, origin: str) -> Entry[NamedFact]:
    with blame(origin):
        kind, about, rest = facts.split(text)
    parsers: dict[str, Callable[[str], NamedPlace | str | int]] = {
        "secret": partial(parse_place, most_hops=MOST_LEARNED_HOPS),
        **dict.fromkeys(facts.OF_FUNCTIONS, parse_function),
    }
    subject, fact = parse_entry(parsers.get(kind, parse_address), about, origin), partial(NamedFact, kind, detail=rest)
    if kind == "branch" or (kind == "call" and rest != facts.OUTSIDE and not rest.startswith(facts.IMPORT)):
        fact = partial(NamedFact, kind, target=parse_entry(parse_function, rest, origin))
    return Entry(fact(subject.value), origin, subject.file, fact(subject.whole) if subject.whole else None)


def naming(function: str, origin: str) -> ParsedPolicy:
    """One that only names a function, to look that up."""
    return ParsedPolicy(functions=(parse_entry(parse_function, function, origin),))


def from_options(functions: Iterable[str], secrets: Iterable[str], owned: Iterable[str] = ()) -> ParsedPolicy:
    return ParsedPolicy(
        functions=tuple(parse_entry(parse_function, x, f"--function '{x}'") for x in strings("functions", functions)),
        secrets=tuple(parse_entry(parse_place, x, f"--secret '{x}'") for x in strings("secrets", secrets)),
        owned=tuple(parse_entry(parse_owned, x, f"--owned '{x}'") for x in strings("owned", owned)),
    )
