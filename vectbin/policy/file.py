"""Read a policy file."""

import codecs
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vectbin.errors import InputError
from vectbin.policy.grammar import parse_argument, parse_function, parse_loop, parse_table
from vectbin.policy.request import Entry, Request, parse_entry
from vectbin.policy.suggest import did_you_mean

T = TypeVar("T")

_VERSION = 1
_KEYS = ("version", "functions", "secret", "public", "tables", "loops")
_LARGEST = 16 << 20


def read_policy(path: Path) -> Request:
    source = _Source(path)
    source.check_version()
    source.check_keys()
    return Request(
        functions=source.entries("functions", parse_function),
        secrets=source.entries("secret", parse_argument),
        public=source.entries("public", parse_argument),
        tables=source.entries("tables", parse_table),
        loops=source.entries("loops", parse_loop),
    )


class _Source:
    """The parsed file together with its text, because tomllib keeps no line numbers."""

    def __init__(self, path: Path) -> None:
        text = re.sub(r"\r\n?", "\n", _read_text(path))
        self._path = path
        self._lines = text.split("\n")
        try:
            self._table = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid TOML: {error}") from None

    def check_version(self) -> None:
        if "version" not in self._table:
            raise InputError(f"{self._path}: the version is missing; start the file with 'version = {_VERSION}'")
        version, where = self._table["version"], self._where(self._line_of("version"))
        if type(version) is not int:
            raise InputError(f"{where}: the version must be a whole number; write 'version = {_VERSION}'")
        if version != _VERSION:
            raise InputError(f"{where}: unknown policy version {version}; this vectbin reads version {_VERSION}")

    def check_keys(self) -> None:
        # A key that is passed over in silence could be a secret that is never followed.
        for key in self._table:
            if key not in _KEYS:
                hint = did_you_mean(key, _KEYS) or f"; the keys are {', '.join(_KEYS)}"
                raise InputError(f"{self._where(self._line_of(key))}: unknown key '{key}'{hint}")

    def entries(self, key: str, parse: Callable[[str], T]) -> tuple[Entry[T], ...]:
        items, line = self._table.get(key, []), self._line_of(key)
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise InputError(f"{self._where(line)}: '{key}' must be a list of strings, as in {key} = [\"...\"]")
        entries = []
        for item in items:
            line = self._line_of_item(item, line)
            entries.append(parse_entry(parse, item, f"{self._where(line)}: {key} '{item}'"))
        return tuple(entries)

    def _line_of(self, key: str) -> int | None:
        pattern = re.compile(rf"""\s*\[*\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
        return next((index for index, line in enumerate(self._lines) if pattern.match(line)), None)

    def _line_of_item(self, item: str, previous: int | None) -> int | None:
        if previous is None:
            return None
        for index in range(previous, len(self._lines)):
            line = self._lines[index]
            if not line.lstrip().startswith("#") and (f'"{item}"' in line or f"'{item}'" in line):
                return index
        return previous

    def _where(self, index: int | None) -> str:
        return str(self._path) if index is None else f"{self._path}:{index + 1}"


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(f"cannot read the policy {path}: {error.strerror}") from None
    if data.startswith(b"\x7fELF"):
        raise InputError(f"{path}: this is an ELF file, not a policy")
    if len(data) > _LARGEST:
        raise InputError(f"{path}: too large for a policy (over {_LARGEST >> 20} MiB)")
    encoding = _encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not {encoding} text; save the file as UTF-8") from None


def _encoding(data: bytes) -> str:
    # A policy starts with an ASCII character, so a zero byte gives UTF-16 away even without a mark.
    if data.startswith(codecs.BOM_UTF16_LE) or data[1:2] == b"\0":
        return "UTF-16LE"
    if data.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "UTF-16BE"
    return "UTF-8"
