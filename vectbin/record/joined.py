"""The records of files that were hardened together, at the addresses that one view gives them."""

from dataclasses import replace

from vectbin.elf.image import Image
from vectbin.elf.linked import located
from vectbin.record.model import Record, RecordedVariant, Stretch
from vectbin.record.read import read_record


def joined_record(image: Image) -> Record | None:
    """The entry points, added code and sites are those of all the files. The rest is that of the first record."""
    if len(image.files) == 1:
        return read_record(image.own)
    bases = {file.label: file.base for file in image.files}
    found = {label: record for label in bases if (record := read_record(image.members[label]))}
    if not found:
        return None
    first, variants = next(iter(found.values())), []
    for target in (variant.target for variant in first.variants):
        parts = [(bases[label], x) for label, record in found.items() for x in record.variants if x.target == target]
        entries = {base + old: base + new for base, x in parts for old, new in x.entries.items()}
        stretches = (_moved(stretch, base) for base, part in parts for stretch in part.stretches)
        variants.append(RecordedVariant(target, entries, tuple(stretches)))
    places = (located(x.together, label, at) for label, x in found.items() for at in x.entry_points)
    sites = (replace(site, address=bases[label] + site.address) for label, x in found.items() for site in x.sites)
    entry_points = {bases[label] + at for label, at in places if label in bases}
    return replace(first, entry_points=tuple(sorted(entry_points)), variants=tuple(variants), sites=tuple(sites))


def _moved(old: Stretch, by: int) -> Stretch:
    return old._replace(start=old.start + by, end=old.end + by, function=old.function + by, origin=old.origin + by)
