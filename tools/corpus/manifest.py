"""Reads and checks a corpus manifest."""

import codecs
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .model import CORPUS, Case, Compiled, CorpusError, Installed, Target, Vector
from .table import Table, suggest

MANIFEST = CORPUS / "manifest.toml"
VERSION = 1

_KINDS = ("load", "store", "branch", "division")
_CASE_KEYS = (
    "name",
    "functions",
    "secrets",
    "owned",
    "finds",
    "remaining",
    "vectors",
    "trace_key_setup",
    "public",
)

_Vectors = Mapping[str, tuple[Vector, ...]]


def load(path: Path = MANIFEST) -> dict[str, Target]:
    """Return the targets by name. Paths in the manifest are relative to its folder."""
    document = _parse(path)
    # Before the keys, since another version may well have others.
    version = document.get("version")
    if type(version) is not int or version != VERSION:
        found = "no version is given" if version is None else f"version {version!r} is not supported"
        raise CorpusError(f"{path}: {found}; this loader reads `version = {VERSION}`")
    root = Table(document, str(path), ("version", "program", "library", "vectors"))
    vectors = _vectors(root)
    targets = [*_programs(root, path.parent, vectors), *_libraries(root, path.parent, vectors)]
    _reject_repeats(root, (target.name for target in targets))
    return {target.name: target for target in targets}


def select(targets: Mapping[str, Target], name: str) -> Target:
    if name not in targets:
        raise CorpusError(f"no target {name!r}; {suggest(name, targets)}")
    return targets[name]


def _parse(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(data.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CorpusError(f"{path}: byte {error.start} is not valid text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise CorpusError(f"{path}: not valid TOML: {error}") from None


def _vectors(root: Table) -> _Vectors:
    groups = root.get("vectors", dict, {})
    table = Table(groups, f"{root.where}: vectors", groups)
    return {
        name: tuple(
            Vector(entry.get("source", str), entry.hex("key"), entry.hex("input"), entry.hex("output"))
            for entry in table.tables(name, ("source", "key", "input", "output"), required=True)
        )
        for name in groups
    }


def _programs(root: Table, folder: Path, vectors: _Vectors) -> Iterator[Target]:
    for table in root.tables("program", ("name", "sources", "driver", "builds", "cases")):
        name = table.get("name", str)
        sources = tuple(folder / source for source in table.array("sources", str, required=True))
        driver, cases = folder / table.get("driver", str), _cases(table, vectors)
        for build in table.array("builds", str, required=True):
            if not (command := tuple(build.split())):
                raise table.error("each build must name a compiler, as in 'gcc -O2'")
            yield Target(f"{name}-{''.join(command)}", f"lib{name}.so", Compiled(sources, command), driver, cases)


def _libraries(root: Table, folder: Path, vectors: _Vectors) -> Iterator[Target]:
    for table in root.tables("library", ("name", "package", "file", "driver", "cases")):
        origin, driver = Installed(table.get("package", str)), folder / table.get("driver", str)
        yield Target(table.get("name", str), table.get("file", str), origin, driver, _cases(table, vectors))


def _cases(owner: Table, vectors: _Vectors) -> tuple[Case, ...]:
    cases = tuple(_case(table, vectors) for table in owner.tables("cases", _CASE_KEYS, required=True))
    _reject_repeats(owner, (case.name for case in cases))
    return cases


def _case(table: Table, vectors: _Vectors) -> Case:
    group = table.get("vectors", str, "")
    if group and group not in vectors:
        raise table.error(f"no vectors named {group!r}; {suggest(group, vectors)}")
    case = Case(
        name=table.get("name", str),
        functions=table.array("functions", str),
        secrets=table.array("secrets", str),
        finds=_kinds(table, "finds") or frozenset({"load"}),
        remaining=_kinds(table, "remaining"),
        vectors=vectors.get(group, ()),
        trace_key_setup=table.get("trace_key_setup", bool, False),
        public=table.array("public", str),
        owned=table.array("owned", str),
    )
    if not case.functions and not case.secrets:
        raise table.error("give 'functions' or 'secrets'")
    if not case.remaining <= case.finds:
        raise table.error("each kind in 'remaining' must be in 'finds' too")
    return case


def _kinds(table: Table, key: str) -> frozenset[str]:
    kinds = table.array(key, str)
    for kind in kinds:
        if kind not in _KINDS:
            raise table.error(f"unknown kind {kind!r} in {key!r}; {suggest(kind, _KINDS)}")
    return frozenset(kinds)


def _reject_repeats(table: Table, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise table.error(f"the name {name!r} is used {count} times")
