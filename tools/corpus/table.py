"""Typed access to a TOML table, with errors that say where."""

import difflib
from collections.abc import Collection
from typing import Any, TypeVar

from .model import CorpusError

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", bool: "true or false", list: "an array", dict: "a table"}


class Table:
    def __init__(self, values: dict[str, Any], where: str, keys: Collection[str]) -> None:
        self._values = values
        self.where = where
        for key in values:
            if key not in keys:
                raise self.error(f"unknown key {key!r}; {suggest(key, keys)}")

    def error(self, message: str) -> CorpusError:
        return CorpusError(f"{self.where}: {message}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Without a default, the key is required."""
        value = self._values.get(key, default)
        if value is None:
            raise self.error(f"{key!r} is missing")
        if not isinstance(value, kind):
            raise self.error(f"{key!r} must be {_TYPE_NAMES[kind]}, not {value!r}")
        if default is None and value == "":
            raise self.error(f"{key!r} is empty")
        return value

    def array(self, key: str, kind: type[T], *, required: bool = False) -> tuple[T, ...]:
        values = self.get(key, list, [])
        if required and not values:
            raise self.error(f"{key!r} is missing or empty")
        for value in values:
            if not isinstance(value, kind):
                raise self.error(f"each item of {key!r} must be {_TYPE_NAMES[kind]}, not {value!r}")
        return tuple(values)

    def tables(self, key: str, keys: Collection[str], *, required: bool = False) -> list["Table"]:
        return [
            Table(values, f"{self.where}: {key} {values.get('name', number)!r}", keys)
            for number, values in enumerate(self.array(key, dict, required=required), start=1)
        ]

    def hex(self, key: str) -> bytes:
        """Required, but may be empty, like the key of a checksum."""
        text = "" if self._values.get(key) == "" else self.get(key, str)
        try:
            return bytes.fromhex(text)
        except ValueError:
            raise self.error(f"{key!r} must be bytes in hex, not {text!r}") from None


def suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of: {', '.join(sorted(known))}"
