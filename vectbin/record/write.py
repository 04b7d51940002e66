"""A record as compressed JSON."""

import json
import zlib
from itertools import pairwise

from vectbin.analysis.domain.labels import Source
from vectbin.policy.write import to_toml
from vectbin.record.model import VERSION, Record, Variant


def encode(record: Record) -> bytes:
    options, channels = record.options, record.options.channels
    document = {
        "version": VERSION,
        "tool_version": record.tool_version,
        "input_sha256": record.input_sha256,
        "policy": to_toml(record.policy),
        "options": {
            "strategy": options.strategy,
            "batch": options.batch,
            "targets": options.targets,
            "doit": channels.doit,
            "silent_stores": channels.silent_stores,
            "comp_simp": channels.comp_simp,
        },
        "entry_points": record.entry_points,
        "decided": [
            [entry, public, *_source(source)]
            for entry, fields in sorted(record.decided.items())
            for source, public in sorted(fields.items())
        ],
        "sites": [
            [site.kind, site.function, site.address, site.instruction, site.status, site.secret, site.reason]
            for site in record.sites
        ],
        "functions": [[function.name, function.address, function.category] for function in record.functions],
        "assumptions": [[guess.rule, guess.function, guess.detail] for guess in record.assumptions],
        "variants": [_variant(variant) for variant in record.variants],
        "shortcuts": record.shortcuts and record.shortcuts._asdict(),
    }
    return zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 9)


def _source(source: Source) -> list[object]:
    return [source.kind, source.start, source.stop, [[root.kind, root.key] for root in source.root.lineage()]]


def _variant(variant: Variant) -> dict[str, object]:
    """The stretches go by column, as differences, which compress to about a byte each."""
    stretches = variant.stretches
    forms = sorted({(stretch.role, *sorted(stretch.tags)) for stretch in stretches})
    numbers = {form: number for number, form in enumerate(forms)}
    ends = [0, *(stretch.end for stretch in stretches)]
    return {
        "target": variant.target,
        "entries": sorted(variant.entries.items()),
        "forms": forms,
        "form": [numbers[stretch.role, *sorted(stretch.tags)] for stretch in stretches],
        "gap": [stretch.start - end for stretch, end in zip(stretches, ends, strict=False)],
        "size": [stretch.end - stretch.start for stretch in stretches],
        "function": _differences([stretch.function for stretch in stretches]),
        "origin": _differences([stretch.origin for stretch in stretches]),
    }


def _differences(numbers: list[int]) -> list[int]:
    return [number - previous for previous, number in pairwise([0, *numbers])]
