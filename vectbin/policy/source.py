"""A policy file's text beside its parsed form, because tomllib keeps no line numbers."""

import json
import re
import tomllib
import unicodedata
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vectbin.errors import InputError
from vectbin.policy.suggest import did_you_mean

_LARGEST = 16 << 20
_TOKEN = re.compile(
    r'''#.*|"""(?:\\.|[^\\])*?"{3,5}|\'\'\'[\s\S]*?\'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|[][{}=,\n]|[^][{}=,\s#"']+'''
)
REVIEW = "# REVIEW"
"""Starts the comment on an entry that was carried to a new release, and is in doubt."""

Route = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


@dataclass(frozen=True)
class TomlTable:
    """A table of a policy file, as tomllib gives it, that can name the line of anything in it."""

    value: dict[str, Any]
    name: str
    """The file's."""
    text: str
    spans: dict[Route, tuple[int, int]]
    """Where in the text each string is, and the key or the start of any other value."""
    route: Route = ()

    def where(self, *route: str | int) -> str:
        """`FILE:LINE` of a value under this table, or of the nearest thing that holds it."""
        full = self.route + route
        span = next((self.spans[full[:n]] for n in range(len(full), 0, -1) if full[:n] in self.spans), None)
        return f"{self.name}:{bisect_right(self._line_starts, span[0])}" if span else self.name

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def reviews(self) -> list[str]:
        """Each such comment in the file, after its `FILE:LINE`."""
        found = (token for token in _TOKEN.finditer(self.text) if token[0].startswith(REVIEW))
        return [f"{self.name}:{bisect_right(self._line_starts, token.start())}: {token[0]}" for token in found]

    def error(self, message: str, *route: str | int) -> InputError:
        return InputError(f"{self.where(*route)}: {message}")

    def table(self, *route: str | int) -> "TomlTable":
        """The table at a route that exists."""
        value: Any = self.value
        for step in route:
            value = value[step]
        if not isinstance(value, dict):
            raise self.error(f"'{'.'.join(map(str, self.route + route))}' must be a table", *route)
        return TomlTable(value, self.name, self.text, self.spans, self.route + route)

    def check_keys(self, known: Collection[str]) -> None:
        # A key that is passed over in silence could be a secret that is never followed.
        for key in self.value:
            if key not in known:
                hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
                raise self.error(f"unknown key '{key}'{hint}", key)


def parse(text: str, name: str) -> TomlTable:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        value = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML: {error}{_culprit(text, str(error))}") from None
    return TomlTable(value, name, text, _locate(text))


def _culprit(text: str, message: str) -> str:
    """Text pasted from a page brings spaces, quotes and fences that are hard to see in a position alone."""
    place = re.search(r"at line (\d+), column (\d+)", message)
    char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return f"; found a {unicodedata.name(char, 'character').lower()}" if char == "`" or not char.isascii() else ""


def _locate(text: str) -> dict[Route, tuple[int, int]]:
    """`text` is valid TOML."""
    spans: dict[Route, tuple[int, int]] = {}
    lengths: dict[Route, int] = {}
    section: Route = ()
    nest: list[tuple[Route, int | None]] = []
    """The open arrays, each with its length so far, and inline tables."""
    expected: Route | None = None
    key = ""
    for token in _TOKEN.finditer(text):
        word, in_array = token[0], bool(nest) and nest[-1][1] is not None
        if word[0] == "#" or (nest and word in ",\n"):
            continue
        if nest and word in "]}":
            nest.pop()
        elif expected or in_array:
            if expected is None:
                holder, count = nest.pop()
                expected = (*holder, count or 0)
                nest.append((holder, (count or 0) + 1))
            spans[expected] = token.span()
            if word in "[{":
                nest.append((expected, 0 if word == "[" else None))
            expected = None
        elif word == "=":
            expected = (*(nest[-1][0] if nest else section), *_keys(key))
            spans |= {expected[:n]: token.span() for n in range(len(expected)) if expected[:n] not in spans}
            key = ""
        elif word == "]" and key.strip("["):
            section, steps = (), _keys(key.strip("["))
            for number, step in enumerate(steps, 1):
                section += (step,)
                spans.setdefault(section, token.span())
                if key.startswith("[[") and number == len(steps):
                    lengths[section] = lengths.get(section, 0) + 1
                section += (lengths[section] - 1,) if section in lengths else ()
            spans[section], key = token.span(), ""
        else:
            key = "" if word in "\n]" else key + word
    return spans


def _keys(dotted: str) -> tuple[str, ...]:
    try:
        value: Any = tomllib.loads(f"{dotted} = 0")
    except ValueError:  # the time of a date was taken for the start of a key
        return ()
    keys = []
    while isinstance(value, dict):
        ((key, value),) = value.items()
        keys.append(key)
    return tuple(keys)


def read_text(path: Path, noun: str = "policy") -> str:
    return decode(read_bytes(path, noun), str(path))


def read_bytes(path: Path, noun: str = "policy") -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(f"cannot read the {noun} {path}: {error.strerror}") from None
    if data.startswith(b"\x7fELF"):
        raise InputError(f"{path}: this is an ELF file, not a {noun}")
    if len(data) > _LARGEST:
        raise InputError(f"{path}: too large for a {noun} (over {_LARGEST >> 20} MiB)")
    return data


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{name}:{line}: not {error.encoding.upper()} text; save the file as UTF-8") from None
