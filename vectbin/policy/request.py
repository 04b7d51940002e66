"""A policy as the user wrote it: well-formed, but not yet checked against a file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from vectbin.errors import InputError
from vectbin.policy.grammar import NamedArgument, parse_argument, parse_function
from vectbin.policy.source import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Entry(Generic[T]):
    value: T
    origin: str
    """The option or the line that said so, for error messages."""


@dataclass(frozen=True)
class Request:
    functions: tuple[Entry[str | int], ...] = ()
    secrets: tuple[Entry[NamedArgument], ...] = ()
    public: tuple[Entry[NamedArgument], ...] = ()
    tables: tuple[Entry[tuple[int, int]], ...] = ()
    loops: tuple[Entry[tuple[int, int | None]], ...] = ()
    verify: Table | None = None
    """The `verify` table, unread."""

    def __add__(self, other: "Request") -> "Request":
        return Request(
            self.functions + other.functions,
            self.secrets + other.secrets,
            self.public + other.public,
            self.tables + other.tables,
            self.loops + other.loops,
            other.verify or self.verify,
        )


@contextmanager
def blame(origin: str) -> Iterator[None]:
    """Start the message of any input error with where the user can fix it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def parse_entry(parse: Callable[[str], T], text: str, origin: str) -> Entry[T]:
    with blame(origin):
        return Entry(parse(text), origin)


def from_options(functions: Iterable[str], secrets: Iterable[str]) -> Request:
    return Request(
        functions=tuple(parse_entry(parse_function, text, f"--function '{text}'") for text in functions),
        secrets=tuple(parse_entry(parse_argument, text, f"--secret '{text}'") for text in secrets),
    )
