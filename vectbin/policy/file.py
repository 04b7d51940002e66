"""Read a policy file."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vectbin.policy import source
from vectbin.policy.grammar import parse_argument, parse_function, parse_loop, parse_table
from vectbin.policy.request import Entry, Request, parse_entry
from vectbin.policy.source import Table

T = TypeVar("T")

VERSION = 1
_KEYS = ("version", "functions", "secret", "public", "tables", "loops", "verify")


def read_policy(path: Path) -> Request:
    return parse_policy(source.read_text(path), str(path))


def parse_policy(text: str, name: str) -> Request:
    """`name` stands for the file in messages."""
    table = source.parse(text, name)
    _check_version(table)
    table.check_keys(_KEYS)
    return Request(
        functions=_entries(table, "functions", parse_function),
        secrets=_entries(table, "secret", parse_argument),
        public=_entries(table, "public", parse_argument),
        tables=_entries(table, "tables", parse_table),
        loops=_entries(table, "loops", parse_loop),
        verify=table.table("verify") if "verify" in table.value else None,
    )


def _check_version(table: Table) -> None:
    if "version" not in table.value:
        raise table.error(f"the version is missing; start the file with 'version = {VERSION}'")
    version = table.value["version"]
    if type(version) is not int:
        raise table.error(f"the version must be a whole number; write 'version = {VERSION}'", "version")
    if version != VERSION:
        raise table.error(f"unknown policy version {version}; this vectbin reads version {VERSION}", "version")


def _entries(table: Table, key: str, parse: Callable[[str], T]) -> tuple[Entry[T], ...]:
    items = table.value.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise table.error(f"'{key}' must be a list of strings, as in {key} = [\"...\"]", key)
    return tuple(parse_entry(parse, item, f"{table.where(key, n)}: {key} '{item}'") for n, item in enumerate(items))
