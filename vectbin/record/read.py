"""Read a file's record. Anyone can have written it, so each part is checked before it is used."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, get_args

from vectbin.analysis.domain.labels import Source, SourceKind
from vectbin.analysis.domain.roots import Kind as RootKind
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.interproc.summary import Shortcuts
from vectbin.codegen.tags import Tag
from vectbin.elf.image import Image
from vectbin.emit.marks import Role
from vectbin.errors import InputError
from vectbin.options import TARGETS, Channels, Options, ordered_targets
from vectbin.policy.write import from_toml
from vectbin.record.model import VERSION, Record, Stretch, Variant
from vectbin.results.model import Assumption, Category, Function, Kind, Site, Status

_MAX_SIZE = 128 << 20
_MAX_LINEAGE = 64
_NONE = type(None)


class _DamagedError(Exception):
    pass


def read_record(image: Image) -> Record | None:
    """None if the file has none. Raises InputError if it cannot be used."""
    if image.record is None:
        return None
    try:
        document = _document(image.record)
        if (version := _field(document, "version", int)) != VERSION:
            raise InputError(f"its version is {version}, and this vectbin reads version {VERSION}")
        return _record(document, image)
    except (_DamagedError, InputError) as error:
        raise InputError(f"{image.path}: the record that vectbin left in it cannot be used: {error}") from None


def _document(blob: bytes) -> object:
    try:
        inflater = zlib.decompressobj()
        text = inflater.decompress(blob, _MAX_SIZE)
        _need(inflater.eof, f"it is cut short, or larger than {_MAX_SIZE >> 20} MiB")
        return json.loads(text)
    except (zlib.error, ValueError, RecursionError):
        raise _DamagedError("it is damaged") from None


def _record(document: object, image: Image) -> Record:
    digest = _field(document, "input_sha256", str)
    _need(re.fullmatch("[0-9a-f]{64}", digest), "'input_sha256' is not a SHA-256")
    entries = tuple(_list(document, "entry_points", int))
    _need(entries and all(_is_code(image, entry, entry + 1) for entry in entries), "an entry point is not in the code")
    variants = tuple(_variant(variant, image) for variant in _list(document, "variants", dict))
    _need(0 < len(variants) == len({variant.target for variant in variants}), "it has no target, or one twice")
    return Record(
        tool_version=_field(document, "tool_version", str),
        input_sha256=digest,
        policy=from_toml(_field(document, "policy", str), "its policy"),
        options=_options(_field(document, "options", dict)),
        entry_points=entries,
        decided=_decided(document),
        sites=tuple(_sites(document)),
        functions=tuple(_functions(document)),
        assumptions=tuple(Assumption(*row) for row in _rows(document, "assumptions", str, str, str)),
        variants=variants,
        shortcuts=_shortcuts(document.get("shortcuts") if isinstance(document, dict) else None),
    )


def _shortcuts(table: object) -> Shortcuts | None:
    if table is None:
        return None
    unfollowed = ((caller, callee, why) for caller, callee, why in _rows(table, "unfollowed", int, int, str))
    return Shortcuts(tuple(unfollowed), tuple(_list(table, "given_up", int)))


def _options(options: object) -> Options:
    doit = _field(options, "doit", (int, _NONE))
    flags = (_field(options, name, bool) for name in ("silent_stores", "comp_simp"))
    targets = ordered_targets(_list(options, "targets", str))
    channels = Channels.of(doit is not None, doit, *flags)
    return Options(_field(options, "strategy", str), _field(options, "batch", bool), targets, channels)


def _decided(document: object) -> dict[int, dict[Source, bool]]:
    decided: dict[int, dict[Source, bool]] = defaultdict(dict)
    for entry, public, kind, start, stop, lineage in _rows(document, "decided", int, bool, str, int, int, list):
        _need(kind in get_args(SourceKind) and 0 < len(lineage) <= _MAX_LINEAGE, "'decided' names no input")
        root: Any = ()
        for root_kind, key in _rows({"decided": lineage}, "decided", int, (int, str)):
            _need(root_kind in set(RootKind), "'decided' names no object")
            root = Root(RootKind(root_kind), key, root)
        decided[entry][Source(kind, root, start, stop)] = public
    return dict(decided)


def _sites(document: object) -> Iterator[Site]:
    for *row, reason in _rows(document, "sites", str, str, int, str, str, str, (str, _NONE)):
        kind, function, address, instruction, status, secret = row
        _need(kind in get_args(Kind) and status in get_args(Status), "a site is of an unknown kind or status")
        _need(0 <= address < 1 << 64, "a site has no address")
        yield Site(kind, function, address, instruction, status, secret, reason=reason)


def _functions(document: object) -> Iterator[Function]:
    for name, address, category in _rows(document, "functions", str, int, str):
        _need(0 <= address < 1 << 64 and category in get_args(Category), "a function is malformed")
        yield Function(name, address, category)


def _variant(variant: object, image: Image) -> Variant:
    target = _field(variant, "target", str)
    _need(target in TARGETS, "a target is unknown")
    forms = []
    for form in _list(variant, "forms", list):
        _need(form and form[0] in get_args(Role) and all(tag in get_args(Tag) for tag in form[1:]), "a tag is unknown")
        forms.append((form[0], frozenset(form[1:])))
    kinds, gaps, sizes, functions, origins = (
        _list(variant, name, int) for name in ("form", "gap", "size", "function", "origin")
    )
    _need(len({len(column) for column in (kinds, gaps, sizes, functions, origins)}) == 1, "a column is too short")
    stretches, end = [], 0
    for form, gap, size, function, origin in zip(
        kinds, gaps, sizes, accumulate(functions), accumulate(origins), strict=True
    ):
        _need(gap >= 0 and size > 0 and 0 <= form < len(forms), "a stretch of added code is malformed")
        _need(0 <= function < 1 << 64 and 0 <= origin < 1 << 64, "a stretch of added code has no origin")
        end += gap + size
        stretches.append(Stretch(end - size, end, function, origin, *forms[form]))
    _need(not stretches or _is_code(image, stretches[0].start, end), "the added code is not in one segment of the file")
    entries = dict(_rows(variant, "entries", int, int))
    _need(all(_is_code(image, entry, entry + 1) for entry in entries.values()), "a copy is not in the code")
    return Variant(target, entries, tuple(stretches))


def _is_code(image: Image, start: int, end: int) -> bool:
    segment = image.segment_at(start)
    return segment is not None and segment.executable and image.headers.offset_of(start, end - start) is not None


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise _DamagedError(otherwise)


def _is(value: object, kind: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, it takes no bool for an int."""
    return type(value) in kind if isinstance(kind, tuple) else type(value) is kind


def _field(table: object, key: str, kind: type | tuple[type, ...]) -> Any:
    if not isinstance(table, dict) or key not in table or not _is(table[key], kind):
        raise _DamagedError(f"'{key}' is missing or of the wrong type")
    return table[key]


def _list(table: object, key: str, kind: type) -> list[Any]:
    items: list[Any] = _field(table, key, list)
    _need(all(type(item) is kind for item in items), f"'{key}' has a member of the wrong type")
    return items


def _rows(table: object, key: str, *kinds: type | tuple[type, ...]) -> list[Any]:
    rows = _list(table, key, list)
    _need(all(len(row) == len(kinds) and all(map(_is, row, kinds)) for row in rows), f"'{key}' has a malformed row")
    return rows
