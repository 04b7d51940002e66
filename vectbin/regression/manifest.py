"""Read a manifest."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vectbin.options import DEFAULT_TARGETS, Channels, Options, ordered_targets
from vectbin.policy.request import blame, from_options
from vectbin.policy.source import Table, parse, read_text
from vectbin.verification.api import TIMEOUT
from vectbin.verification.inputs.settings import checked_size, split_command

T = TypeVar("T")

VERSION = 1
_FILE_KEYS = """name path build policy functions secrets owned strategy batch targets doit doit_revision
    silent_stores comp_simp verify command secret_bytes timing timeout check must_run max_remaining track
    slowdown_tolerance size_tolerance"""
_NAME = re.compile(r"\w[\w.+@-]{0,99}")
_NOUNS = {str: "a string", bool: "true or false", int: "a whole number", float: "a number", list: "a list"}


@dataclass(frozen=True)
class CheckCommand:
    name: str
    words: list[str]
    stdin: str
    status: int
    stdout: str | None
    """None for whatever the original prints."""


@dataclass(frozen=True)
class FileSpec:
    name: str
    folder: Path
    """The manifest's. Paths are relative to it, and commands run in it."""
    path: str
    build: list[str] | None
    policy: str | None
    functions: list[str]
    secrets: list[str]
    owned: list[str]
    options: Options
    verify: bool
    command: list[str] | None
    secret_bytes: int | None
    timing: bool
    timeout: float
    checks: list[CheckCommand]
    must_run: bool
    max_remaining: int | None
    track_hardened: bool
    slowdown_tolerance: float
    size_tolerance: float


@dataclass(frozen=True)
class Manifest:
    baseline: Path
    entries: list[FileSpec]


def read_manifest(path: Path) -> Manifest:
    root = parse(read_text(path, "manifest"), str(path))
    if "version" not in root.value:
        raise root.error(f"the version is missing; start the file with 'version = {VERSION}'")
    if (version := _Values(root).need("version", int)) != VERSION:
        raise root.error(f"unknown manifest version {version}; this vectbin reads version {VERSION}", "version")
    root.check_keys(("version", "baseline", "defaults", "file"))
    defaults = [root.table("defaults")] if "defaults" in root.value else []
    for table in defaults:
        table.check_keys(_FILE_KEYS.split()[1:])
    entries: dict[str, FileSpec] = {}
    for table in _Values(root).tables("file"):
        table.check_keys(_FILE_KEYS.split())
        entry = _entry(_Values(table, *defaults), path.parent.absolute())
        if entries.setdefault(entry.name, entry) is not entry:
            raise table.error(f"two files are named '{entry.name}'; give each a 'name' of its own", "name")
    if not entries:
        raise root.error("no file is listed; add a [[file]] table with a path")
    baseline = _Values(root).get("baseline", str) or f"{path.name.removesuffix('.toml')}.baseline.json"
    return Manifest(path.parent / baseline, list(entries.values()))


class _Values:
    """The keys of a table, and behind them those of its defaults."""

    def __init__(self, *tables: Table) -> None:
        self._tables = tables

    def holder(self, key: str) -> Table:
        return next((table for table in self._tables if key in table.value), self._tables[0])

    def get(self, key: str, kind: type[T]) -> T | None:
        value: Any = self.holder(key).value.get(key)
        if value is not None and type(value) is not kind and (kind, type(value)) != (float, int):
            raise self.holder(key).error(f"'{key}' must be {_NOUNS[kind]}", key)
        if isinstance(value, str) and "\0" in value and not key.startswith("std"):
            raise self.holder(key).error(f"'{key}' holds a zero byte", key)
        return value  # type: ignore[no-any-return]

    def need(self, key: str, kind: type[T]) -> T:
        value = self.get(key, kind)
        if value is None or value == "":
            raise self.holder(key).error(f"'{key}' is missing or empty", key)
        return value

    def number(self, key: str, default: float, least: float) -> float:
        value = self.get(key, float)
        if value is not None and not least <= value < 1e6:
            raise self.holder(key).error(f"'{key}' must be at least {least:g}, and below a million", key)
        return default if value is None else value

    def strings(self, key: str) -> list[str]:
        items = self.get(key, list) or []
        if not all(isinstance(item, str) for item in items):
            raise self.holder(key).error(f"'{key}' must be a list of strings", key)
        return items

    def command(self, key: str) -> list[str] | None:
        with blame(self.where(key)):
            return split_command(self.holder(key).value[key]) if key in self.holder(key).value else None

    def tables(self, key: str) -> list[Table]:
        holder = self.holder(key)
        if isinstance(holder.value.get(key), dict):
            raise holder.error(f"'{key}' is a list of tables; write its heading with double brackets", key)
        return [holder.table(key, position) for position, _ in enumerate(self.get(key, list) or [])]

    def where(self, key: str) -> str:
        return self.holder(key).where(key)


def _entry(values: _Values, folder: Path) -> FileSpec:
    path = values.need("path", str)
    name = values.get("name", str) or Path(path).name
    if not _NAME.fullmatch(name):
        raise values.holder("name").error("give a 'name' of letters, digits and _ . + @ -", "name")
    functions, secrets, owned = map(values.strings, ("functions", "secrets", "owned"))
    with blame(values.where("functions")):
        from_options(functions, ())
    with blame(values.where("secrets")):
        from_options((), secrets)
    with blame(values.where("owned")):
        from_options((), (), owned)
    if (size := values.get("secret_bytes", int)) is not None:
        with blame(values.where("secret_bytes")):
            checked_size(size)
    if (track := values.get("track", str)) not in (None, "all", "remaining"):
        raise values.holder("track").error("""'track' is "all" or "remaining\"""", "track")
    entry = FileSpec(
        name=name,
        folder=folder,
        path=path,
        build=values.command("build"),
        policy=values.get("policy", str),
        functions=functions,
        secrets=secrets,
        owned=owned,
        options=_options(values),
        verify=values.get("verify", bool) is not False,
        command=values.command("command"),
        secret_bytes=size,
        timing=bool(values.get("timing", bool)),
        timeout=values.number("timeout", TIMEOUT, 0.001),
        checks=list(map(_check, values.tables("check"))),
        must_run=values.get("must_run", bool) is True,
        max_remaining=values.get("max_remaining", int),
        track_hardened=track != "remaining",
        slowdown_tolerance=values.number("slowdown_tolerance", 1.25, 1),
        size_tolerance=values.number("size_tolerance", 1.1, 1),
    )
    if not entry.verify and not entry.checks:
        raise values.holder("verify").error("with 'verify = false', a file needs a check", "verify")
    return entry


def _options(values: _Values) -> Options:
    names = values.strings("targets") if values.get("targets", list) is not None else DEFAULT_TARGETS
    doit, silent_stores, comp_simp = (bool(values.get(key, bool)) for key in ("doit", "silent_stores", "comp_simp"))
    revision, batch = values.get("doit_revision", int), values.get("batch", bool) is not False
    strategy: Any = values.get("strategy", str) or "auto"
    with blame(values.where("targets")):
        targets = ordered_targets(names)
    with blame(values.where("doit_revision")):
        channels = Channels.of(doit, revision, silent_stores, comp_simp)
    with blame(values.where("strategy")):
        return Options(strategy, batch, targets, channels)


def _check(table: Table) -> CheckCommand:
    table.check_keys(("name", "run", "stdin", "status", "stdout"))
    values = _Values(table)
    if (words := values.command("run")) is None:
        raise table.error("'run' is missing")
    name = values.get("name", str) or " ".join(words)
    stdin, status = values.get("stdin", str) or "", values.get("status", int) or 0
    return CheckCommand(name, words, stdin, status, values.get("stdout", str))
