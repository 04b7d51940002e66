"""Read a manifest."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from vectbin.errors import InputError
from vectbin.options import DEFAULT_TARGETS, Channels, Options, ordered_targets
from vectbin.policy.request import blame, from_options
from vectbin.policy.source import TomlTable, parse, read_text
from vectbin.support import arguments
from vectbin.verification.api import TIMEOUT
from vectbin.verification.inputs.settings import checked_size, split_command
from vectbin.verification.tracer.staging import fill

T = TypeVar("T")

VERSION = 1
_FILE_KEYS = """name path build policy functions secrets owned learn time_limit strategy batch targets doit
    doit_revision silent_stores comp_simp verify command secret_bytes timing timeout check must_run max_remaining
    track slowdown_tolerance size_tolerance"""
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
    paths: list[str]
    """Several are hardened together."""
    build: list[str] | None
    policy: str | None
    shared: dict[str, Any]
    """The keywords that both `harden` and `verify` get, but for the policy's path."""
    harden: dict[str, Any]
    verify: dict[str, Any] | None
    """The keywords of each alone, but for the command. None if it is not to be verified."""
    command: list[str] | None
    learn: list[list[str]]
    """The commands that `harden` learns from."""
    timeout: float
    checks: list[CheckCommand]
    must_run: bool
    max_remaining: int | None
    track_hardened: bool
    slowdown_tolerance: float
    size_tolerance: float

    def placeholders(self, work: Path) -> dict[str, object]:
        """`work` has a folder for each file."""
        return {"name": self.name, "work": work / self.name, "python": sys.executable}

    def files(self, work: Path) -> list[Path]:
        return [self.locate(path, work) for path in self.paths]

    def locate(self, path: str, work: Path) -> Path:
        return self.folder / fill([path], self.placeholders(work))[0]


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

    def __init__(self, *tables: TomlTable) -> None:
        self._tables = tables

    def holder(self, key: str) -> TomlTable:
        return next((table for table in self._tables if key in table.value), self._tables[0])

    def get(self, key: str, kind: type[T], check: Callable[[Any], object] | None = None) -> T | None:
        """`check` raises InputError for a bad value."""
        if (value := self.holder(key).value.get(key)) is None:
            return None
        with blame(self.holder(key).where(key)):
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise InputError(f"'{key}' must be {_NOUNS[kind]}")
            if isinstance(value, str) and "\0" in value and not key.startswith("std"):
                raise InputError(f"'{key}' holds a zero byte")
            if check:
                check(value)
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

    def strings(self, key: str, check: Callable[[list[str]], object]) -> list[str]:
        if not all(isinstance(item, str) for item in self.get(key, list) or []):
            raise self.holder(key).error(f"'{key}' must be a list of strings", key)
        return self.get(key, list, check) or []

    def command(self, key: str) -> list[str] | None:
        with blame(self.holder(key).where(key)):
            return split_command(self.holder(key).value[key]) if key in self.holder(key).value else None

    def commands(self, key: str) -> list[list[str]]:
        """One command, or a list of several that are each a list of words."""
        listed = self.holder(key).value.get(key, [])
        are_several = isinstance(listed, list) and all(isinstance(item, list) for item in listed)
        with blame(self.holder(key).where(key)):
            return list(map(split_command, listed if are_several else [listed]))

    def tables(self, key: str) -> list[TomlTable]:
        holder = self.holder(key)
        if isinstance(holder.value.get(key), dict):
            raise holder.error(f"'{key}' is a list of tables; write its heading with double brackets", key)
        return [holder.table(key, position) for position, _ in enumerate(self.get(key, list) or [])]


def _entry(values: _Values, folder: Path) -> FileSpec:
    is_list = isinstance(values.holder("path").value.get("path"), list)
    paths = (values.strings("path", partial(arguments.paths, "file's")) if is_list else []) or [
        values.need("path", str)
    ]
    name = values.get("name", str) or Path(paths[0]).name
    if not _NAME.fullmatch(name):
        raise values.holder("name").error("give a 'name' of letters, digits and _ . + @ -", "name")
    timeout = values.number("timeout", TIMEOUT, 0.001)
    verify = {"secret_bytes": values.get("secret_bytes", int, checked_size), "timing": bool(values.get("timing", bool))}
    flags = {key: bool(values.get(key, bool)) for key in ("doit", "silent_stores", "comp_simp")}
    if (track := values.get("track", str)) not in (None, "all", "remaining"):
        raise values.holder("track").error("""'track' is "all" or "remaining\"""", "track")
    entry = FileSpec(
        name=name,
        folder=folder,
        paths=paths,
        build=values.command("build"),
        policy=values.get("policy", str),
        shared={
            "functions": values.strings("functions", lambda names: from_options(names, ())),
            "secrets": values.strings("secrets", lambda places: from_options((), places)),
            "owned": values.strings("owned", lambda places: from_options((), (), places)),
            "doit_revision": values.get("doit_revision", int, lambda year: Channels.of(doit_revision=year, **flags)),
            **flags,
        },
        harden={
            "strategy": values.get("strategy", str, lambda name: Options(name or "auto")) or "auto",
            "time_limit": values.number("time_limit", 0, 0.001) or None,
            "batch": values.get("batch", bool) is not False,
            "targets": values.strings("targets", ordered_targets) or DEFAULT_TARGETS,
        },
        verify=None if values.get("verify", bool) is False else verify | {"timeout": timeout},
        command=values.command("command"),
        learn=values.commands("learn"),
        timeout=timeout,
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


def _check(table: TomlTable) -> CheckCommand:
    table.check_keys(("name", "run", "stdin", "status", "stdout"))
    values = _Values(table)
    if (words := values.command("run")) is None:
        raise table.error("'run' is missing")
    name = values.get("name", str) or " ".join(words)
    stdin, status = values.get("stdin", str) or "", values.get("status", int) or 0
    return CheckCommand(name, words, stdin, status, values.get("stdout", str))
