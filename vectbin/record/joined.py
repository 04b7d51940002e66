"""The records of files that were hardened together, at the addresses that one view gives them."""

from dataclasses import replace

from vectbin.elf.image import Image
from vectbin.record.model import Record, RecordedVariant, Stretch
from vectbin.record.read import read_record


def joined_record(image: Image) -> Record | None:
    """The added code and the sites are those of all the files. The rest is the first record's, which is the own
    file's unless that is a plain copy.
    """
    if len(image.files) == 1:
        return read_record(image.own)
    found = [(file.base, record) for file in image.files if (record := read_record(image.members[file.label]))]
    if not found:
        return None
    variants = []
    for target in (variant.target for variant in found[0][1].variants):
        parts = [(base, x) for base, record in found for x in record.variants if x.target == target]
        entries = {base + old: base + new for base, x in parts for old, new in x.entries.items()}
        stretches = (Stretch(*(base + at for at in x[:4]), *x[4:]) for base, part in parts for x in part.stretches)  # type: ignore[arg-type,call-arg]
        variants.append(RecordedVariant(target, entries, tuple(stretches)))
    sites = (replace(site, address=base + site.address) for base, record in found for site in record.sites)
    return replace(found[0][1], variants=tuple(variants), sites=tuple(sites))
