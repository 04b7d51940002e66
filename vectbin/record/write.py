"""A record as compressed JSON."""

import json
import zlib
from dataclasses import asdict
from itertools import pairwise

import msgspec

from vectbin.analysis.domain.roots import Root
from vectbin.policy.write import to_toml
from vectbin.record.model import Record, RecordedVariant
from vectbin.record.schema import ROOT_KINDS, VERSION, StoredOptions, StoredRecord, StoredShortcuts, StoredVariant


def encode(record: Record) -> bytes:
    options = record.options
    stored = StoredRecord(
        version=VERSION,
        tool_version=record.tool_version,
        input_sha256=record.input_sha256,
        policy=to_toml(record.policy),
        options=StoredOptions(options.strategy, options.batch, options.targets, **asdict(options.channels)),
        entry_points=record.entry_points,
        decided=[
            (entry, public, source.kind, source.start, source.stop, _lineage(source.root))
            for entry, fields in sorted(record.decided.items())
            for source, public in sorted(fields.items())
        ],
        sites=[(x.kind, x.function, x.address, x.instruction, x.status, x.secret, x.reason) for x in record.sites],
        functions=[(function.name, function.address, function.category) for function in record.functions],
        assumptions=[(one.rule, one.function, one.detail) for one in record.assumptions],
        variants=[_variant(variant) for variant in record.variants],
        entry_targets=[
            (entry, _lineage(root), sorted(targets[root], key=repr))
            for entry, targets in sorted(record.entry_targets.items())
            for root in sorted(targets)
        ],
        shortcuts=StoredShortcuts(*record.shortcuts) if record.shortcuts else None,
        together=dict(record.together),
        unexercised=record.unexercised,
        dead_checks=record.dead_checks,
    )
    # Not msgspec's encoder, which refuses the lone surrogates that stand for a name's stray bytes.
    return zlib.compress(json.dumps(msgspec.to_builtins(stored), separators=(",", ":")).encode(), 9)


def _lineage(root: Root) -> list[tuple[int, int | str]]:
    return [(ROOT_KINDS.index(link.kind), link.key) for link in root.lineage()]


def _variant(variant: RecordedVariant) -> StoredVariant:
    stretches = variant.stretches
    forms = sorted({(stretch.role, *sorted(stretch.tags)) for stretch in stretches})
    numbers = {form: number for number, form in enumerate(forms)}
    ends = [0, *(stretch.end for stretch in stretches)]
    return StoredVariant(
        target=variant.target,
        entries=sorted(variant.entries.items()),
        forms=list(forms),
        form=[numbers[stretch.role, *sorted(stretch.tags)] for stretch in stretches],
        gap=[stretch.start - end for stretch, end in zip(stretches, ends, strict=False)],
        size=[stretch.end - stretch.start for stretch in stretches],
        function=_differences([stretch.function for stretch in stretches]),
        origin=_differences([stretch.origin for stretch in stretches]),
    )


def _differences(numbers: list[int]) -> list[int]:
    return [number - previous for previous, number in pairwise([0, *numbers])]
