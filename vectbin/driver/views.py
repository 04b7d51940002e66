"""Give each file of a run its view: the files that it calls or is called by, and the policy for those.

Each view is analysed by itself, so that the file which is rewritten always has its own addresses.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from vectbin.analysis.models.imports import MODELS
from vectbin.cfg.recover import never_returns
from vectbin.driver.inputs import Input
from vectbin.elf.image import Image
from vectbin.elf.linked import Member, groups, located
from vectbin.errors import InputError
from vectbin.policy import homes
from vectbin.policy.file import parse_policy
from vectbin.policy.model import Policy
from vectbin.policy.request import ParsedPolicy
from vectbin.policy.resolve import resolve
from vectbin.policy.write import to_toml
from vectbin.record.read import read_record


class View(NamedTuple):
    image: Image
    policy: Policy | None
    """None if the policy names entry points, and none of them is in a file that this one is linked with."""


def linked(inputs: Sequence[Input], request: ParsedPolicy | None = None) -> list[Image]:
    """An image for each, in the same order.

    Files that a run of a command went through, as the `request` or their records say, belong together.
    """
    return _linked(inputs, inputs, False, request)


def as_one(inputs: Sequence[Input], own: Input) -> Image:
    """The image of one of them that holds all the others, related or not."""
    return _linked(inputs, [own], True, None)[0]


def _linked(
    inputs: Sequence[Input], wanted: Sequence[Input], is_one: bool, request: ParsedPolicy | None
) -> list[Image]:
    if len(inputs) == 1 and not inputs[0].package:
        return [inputs[0].image]
    members = [Member(one.label, one.image) for one in inputs]
    facts = homes.placed(ParsedPolicy(learned=request.learned), dict(members)).learned if request else ()
    learned = {label for x in facts for label in (x.file, x.value.target and x.value.target.file) if label}
    records = (record for one in inputs if (record := read_record(one.image)) and record.policy.learned)
    tied = [dict(members) if is_one else learned, *(record.together for record in records)]
    found = groups(members, lambda name: name in MODELS or never_returns(name), tied)
    by_label = {member.label: group for group in found for member in group.members}
    return [by_label[one.label].linked(one.label) for one in wanted]


def views(images: Sequence[Image], request: ParsedPolicy) -> list[View]:
    files = {label: file for image in images for label, file in image.members.items()}
    placed = homes.placed(request, files)
    parts = (homes.within(placed, image.members) for image in images)
    return [View(image, resolve(part, image) if part else None) for image, part in zip(images, parts, strict=True)]


def as_recorded(inputs: Sequence[Input]) -> list[Input]:
    """Outputs get the labels that their originals had. Raises InputError if one of those is missing."""
    records = [read_record(one.image) for one in inputs]
    digests = [record.input_sha256 if record else one.image.sha256 for one, record in zip(inputs, records, strict=True)]
    recorded: dict[str, str] = {}
    for one, record in zip(inputs, records, strict=True):
        together: Mapping[str, str] = record.together if record else {}
        if missing := [label for label, digest in together.items() if digest not in digests]:
            raise InputError(f"{one.image.path} was hardened together with {', '.join(missing)}; name them all")
        recorded |= together
    taken = {one.label for one in inputs}
    renamed = {digest: label for label, digest in recorded.items() if label not in taken}
    pairs = zip(inputs, digests, strict=True)
    return [x if x.label in recorded else x._replace(label=renamed.get(digest, x.label)) for x, digest in pairs]


def recorded_policy(image: Image) -> Policy | None:
    """That of the output, or of one with which it was hardened."""
    records = {label: record for label, member in image.members.items() if (record := read_record(member))}
    for label, record in records.items():
        if others := sorted(set(image.members) - {label, *record.together}):
            name = image.members[label].path
            raise InputError(f"{name} was not hardened together with {', '.join(others)}; give it a command of its own")
    if own := read_record(image.own):
        return own.policy
    return resolve(recorded_request(image), image) if records else None


def recorded_request(image: Image) -> ParsedPolicy:
    """What the outputs among the files were hardened for, with a label at each address."""
    request, seen = ParsedPolicy(), set[str]()
    for label, member in image.members.items():
        if label not in seen and (record := read_record(member)):
            seen.update(labels := record.together or [label])
            if not seen.issubset(image.members):
                raise InputError(f"{member.path} was hardened among other files than these: {', '.join(labels)}")
            spelled = partial(_spelled, labels, label)
            request += parse_policy(to_toml(record.policy, spelled, spelled), f"the record of {member.path}")
    return request


def _spelled(labels: Collection[str], own: str, address: int) -> str:
    return "{}!{:#x}".format(*located(labels, own, address))
