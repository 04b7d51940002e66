"""Read a file's record. Anyone can have written it, so each part is checked before it is used."""

import json
import zlib
from itertools import accumulate
from typing import Any, get_args

import msgspec

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.interproc.pointers import Targets
from vectbin.analysis.interproc.summary import Shortcuts
from vectbin.codegen.tags import Role, Tag
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.options import Channels, Options, ordered_targets
from vectbin.policy.request import blame
from vectbin.policy.write import from_toml
from vectbin.record.model import Record, RecordedVariant, Stretch
from vectbin.record.schema import ROOT_KINDS, VERSION, StoredRecord, StoredVariant
from vectbin.results.model import Assumption, Function, Site

_MAX_SIZE = 128 << 20


def read_record(image: Image) -> Record | None:
    """None if the file is not an output. Raises InputError if the record cannot be used."""
    if image.record is None:
        _need(not image.hardened, f"{image.path}: vectbin has changed it, but its record is gone; harden the original")
        return None
    with blame(f"{image.path}: the record that vectbin left in it cannot be used"):
        return _record(_stored(image.record), image)


def _stored(blob: bytes) -> StoredRecord:
    try:
        inflater = zlib.decompressobj()
        text = inflater.decompress(blob, _MAX_SIZE)
        _need(inflater.eof, f"it is cut short, or larger than {_MAX_SIZE >> 20} MiB")
        document = json.loads(text)
        if isinstance(document, dict) and type(version := document.get("version")) is int:
            _need(version == VERSION, f"its version is {version}, and this vectbin reads version {VERSION}")
        return msgspec.convert(document, StoredRecord)
    except msgspec.ValidationError as error:
        raise InputError(f"it is malformed ({error})") from None
    except (zlib.error, ValueError, RecursionError):
        raise InputError("it is damaged") from None


def _record(stored: StoredRecord, image: Image) -> Record:
    own = (at for at in stored.entry_points if not stored.together or at < image.segments[-1].end)
    _need(all(_is_code(image, at, at + 1) for at in own), "an entry point is not in the code")
    variants = tuple(_variant(variant, image) for variant in stored.variants)
    _need(0 < len(variants) == len({variant.target for variant in variants}), "it has no target, or one twice")
    options, shortcuts = stored.options, stored.shortcuts
    channels = Channels.of(options.doit is not None, options.doit, options.silent_stores, options.comp_simp)
    return Record(
        tool_version=stored.tool_version,
        input_sha256=stored.input_sha256,
        policy=from_toml(stored.policy, "its policy"),
        options=Options(options.strategy, options.batch, ordered_targets(options.targets), channels),
        entry_points=stored.entry_points,
        decided=_decided(stored),
        sites=tuple(Site(*row[:-1], reason=row[-1]) for row in stored.sites),
        functions=tuple(Function(*row) for row in stored.functions),
        assumptions=tuple(Assumption(*row) for row in stored.assumptions),
        variants=variants,
        entry_targets=_entry_targets(stored),
        shortcuts=Shortcuts(shortcuts.unfollowed, shortcuts.given_up, shortcuts.specialised) if shortcuts else None,
        together=stored.together,
        unexercised=stored.unexercised,
        dead_checks=stored.dead_checks,
    )


def _decided(stored: StoredRecord) -> dict[int, dict[Source, bool]]:
    decided: dict[int, dict[Source, bool]] = {}
    for entry, public, kind, start, stop, lineage in stored.decided:
        decided.setdefault(entry, {})[Source(kind, _root(lineage), start, stop)] = public
    return decided


def _entry_targets(stored: StoredRecord) -> dict[int, Targets]:
    found: dict[int, Targets] = {}
    for entry, lineage, targets in stored.entry_targets:
        _need(all(isinstance(key, int) for _, key in lineage), "a function pointer is malformed")
        _need(lineage[1:], "a function pointer is in no object")
        found[entry] = {**found.get(entry, {}), _root(lineage): frozenset(targets)}
    return found


def _root(lineage: list[tuple[int, int | str]]) -> Root:
    root = Root(ROOT_KINDS[lineage[0][0]], lineage[0][1])
    for kind, key in lineage[1:]:
        root = Root(ROOT_KINDS[kind], key, root)
    return root


def _variant(stored: StoredVariant, image: Image) -> RecordedVariant:
    forms: list[tuple[Any, Any]] = [(role, frozenset(tags)) for role, *tags in stored.forms]
    _need(all(role in get_args(Role) and tags.issubset(get_args(Tag)) for role, tags in forms), "a tag is unknown")
    columns = stored.form, stored.gap, stored.size, [*accumulate(stored.function)], [*accumulate(stored.origin)]
    _need(len(set(map(len, columns))) == 1, "a column is too short")
    stretches, end = [], 0
    for form, gap, size, function, origin in zip(*columns, strict=True):
        _need(form < len(forms), "a stretch of added code is malformed")
        _need(0 <= function < 1 << 64 and 0 <= origin < 1 << 64, "a stretch of added code has no origin")
        end += gap + size
        stretches.append(Stretch(end - size, end, function, origin, *forms[form]))
    _need(not stretches or _is_code(image, stretches[0].start, end), "the added code is not in one segment of the file")
    _need(all(_is_code(image, at, at + 1) for _, at in stored.entries), "a copy is not in the code")
    return RecordedVariant(stored.target, dict(stored.entries), tuple(stretches))


def _is_code(image: Image, start: int, end: int) -> bool:
    segment = image.segment_at(start)
    return segment is not None and segment.executable and image.headers.offset_of(start, end - start) is not None


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)
