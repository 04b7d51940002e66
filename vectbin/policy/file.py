"""Read a policy file."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from vectbin.policy import grammar, pins, source
from vectbin.policy.request import Entry, ParsedPolicy, parse_entry, parse_fact
from vectbin.policy.source import TomlTable

T = TypeVar("T")

VERSION = 1
_KEYS = (
    *("version", "build_id", "whole_file", "main", "functions", "secret", "public", "inputs", "declassify", "owned"),
    *("ranges", "tables", "loops", "waive", "learned", "verify"),
)
_VERIFY_KEYS = ("command", "secret_bytes", "skip", "calls")
_CALL_KEYS = ("function", "sizes", "values", "ranges", "setup", "returns")


def read_policy(path: Path) -> ParsedPolicy:
    data = source.read_bytes(path)
    request = parse_policy(source.decode(data, str(path)), str(path))
    if request.verify:
        check_verify_keys(request.verify)
    return replace(request, sha256=hashlib.sha256(data).hexdigest())


def check_verify_keys(table: TomlTable) -> None:
    """For every command, since TOML puts a line added at the end of the file into the last table."""
    calls = table.value.get("calls")
    listed = enumerate(calls) if isinstance(calls, list) else ()
    tables = [(table.table("calls", n), _CALL_KEYS) for n, call in listed if isinstance(call, dict)]
    for holder, known in ((table, _VERIFY_KEYS), *tables):
        for key, value in holder.value.items():
            if key in _KEYS and (key not in known or isinstance(value, list)):
                raise holder.error(f"'{key}' is under a [verify] heading; move it above the first heading", key)
        holder.check_keys(known)


def parse_policy(text: str, name: str) -> ParsedPolicy:
    """`name` stands for the file in messages."""
    table = source.parse(text, name)
    _check_version(table)
    table.check_keys(_KEYS)
    if not isinstance(table.value.get("whole_file", False), bool):
        raise table.error("'whole_file' must be true or false, without quotes", "whole_file")
    inputs = tuple(entry.value for entry in _entries(table, "inputs", grammar.parse_input))
    return ParsedPolicy(
        functions=_entries(table, "functions", grammar.parse_function),
        secrets=_entries(table, "secret", grammar.parse_place),
        public=_entries(table, "public", grammar.parse_place),
        tables=_entries(table, "tables", grammar.parse_table),
        loops=_entries(table, "loops", grammar.parse_loop),
        owned=_entries(table, "owned", grammar.parse_owned),
        ranges=_entries(table, "ranges", grammar.parse_values),
        declassify=_entries(table, "declassify", grammar.parse_result),
        waive=_entries(table, "waive", grammar.parse_waiver),
        learned=tuple(parse_fact(*line) for line in _lines(table, "learned")),
        inputs=inputs if "inputs" in table.value else None,
        main=_entry(table, "main", grammar.parse_function),
        build_ids=_pins(table),
        whole_file=table.value.get("whole_file", False),
        verify=table.table("verify") if "verify" in table.value else None,
    )


def _check_version(table: TomlTable) -> None:
    if "version" not in table.value:
        raise table.error(f"the version is missing; start the file with 'version = {VERSION}'")
    version = table.value["version"]
    if type(version) is not int:
        raise table.error(f"the version must be a whole number; write 'version = {VERSION}'", "version")
    if version != VERSION:
        raise table.error(f"unknown policy version {version}; this vectbin reads version {VERSION}", "version")


def _pins(table: TomlTable) -> tuple[Entry[str], ...]:
    if isinstance(table.value.get("build_id"), list):
        return _entries(table, "build_id", pins.parse)
    return tuple(filter(None, [_entry(table, "build_id", pins.parse)]))


def _entries(table: TomlTable, key: str, parse: Callable[[str], T]) -> tuple[Entry[T], ...]:
    return tuple(parse_entry(parse, *line) for line in _lines(table, key))


def _lines(table: TomlTable, key: str) -> list[tuple[str, str]]:
    """Each string of a list, and its origin."""
    items = table.value.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise table.error(f"'{key}' must be a list of strings, as in {key} = [\"...\"]", key)
    return [(item, f"{table.where(key, n)}: {key} '{item}'") for n, item in enumerate(items)]


def _entry(table: TomlTable, key: str, parse: Callable[[str], T]) -> Entry[T] | None:
    item = table.value.get(key)
    if item is not None and not isinstance(item, str):
        raise table.error(f"'{key}' must be a string, as in {key} = \"...\"", key)
    return None if item is None else parse_entry(parse, item, f"{table.where(key)}: {key} '{item}'")
