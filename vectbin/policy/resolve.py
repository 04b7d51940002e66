"""Check a request against the input file, and turn its names into addresses."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import Any

from vectbin.cfg.find_main import find_main
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.policy import homes, pins
from vectbin.policy.facts import Fact, Learned
from vectbin.policy.grammar import NamedArgument, NamedArray, NamedGlobal, NamedRange
from vectbin.policy.model import About, Argument, Filled, Global, OwnedArray, Policy, ValueRange, Waiver
from vectbin.policy.names import Addresses, Names
from vectbin.policy.request import Entry, NamedFact, ParsedPolicy, blame


def resolve(request: ParsedPolicy, image: Image | None) -> Policy:
    """Without an image, the request must be what `to_toml` wrote with addresses."""
    files = image.members if image else {}
    request = homes.placed(request, files) if image else request
    for pin in request.build_ids if image else ():
        with blame(pin.origin):
            pins.check(pin.value, files[pin.file or ""])
    origins: dict[tuple[str, object], str] = {}

    def items(key: str, entries: Iterable[Entry[Any]]) -> tuple[Any, ...]:
        found = {}
        for entry in entries:
            item = resolved_in(entry, image, may_be_import=key == "secret")
            found[item] = origins.setdefault((key, item), entry.origin)
        return tuple(found)

    def places(key: str, entries: Iterable[Entry[Any]]) -> tuple[tuple[Argument, ...], tuple[Global, ...]]:
        found = items(key, entries)
        return tuple(x for x in found if isinstance(x, Argument)), tuple(x for x in found if isinstance(x, Global))

    inferred = items("functions", request.functions)
    secrets, secret_globals = places("secret", request.secrets)
    public, public_globals = places("public", request.public)
    owned, owned_globals = places("owned", request.owned)
    policy = Policy(
        inferred=inferred,
        secrets=secrets,
        public=public,
        tables=items("tables", request.tables),
        loops=items("loops", request.loops),
        owned=owned,
        ranges=items("ranges", request.ranges),
        declassified=items("declassify", request.declassify),
        globals=secret_globals,
        imports=tuple(item for item in items("secret", request.secrets) if isinstance(item, Filled)),
        public_globals=public_globals,
        owned_globals=owned_globals,
        owned_arrays=tuple(item for item in items("owned", request.owned) if isinstance(item, OwnedArray)),
        inputs=None if request.inputs is None else tuple(dict.fromkeys(request.inputs)),
        waived=items("waive", request.waive),
        main=items("main", [request.main])[0] if request.main else None,
        everything=request.whole_file and bool(request.functions or request.secrets),
        learned=Learned(tuple(dict.fromkeys(resolved_fact(entry, image) for entry in request.learned))),
        origins=origins,
    )
    _check_agreement(policy)
    for entry in () if policy.learned.subjects("secret") else request.learned:
        if entry.value.kind == "relay":
            raise InputError(f"{entry.origin}: no 'secret' line says where it passed the secret on to")
    if image:  # the policy in an output's record was accepted when it was written
        _check_public(policy)
    for file in image.files if image and policy.whole_file and not policy.main else ():
        if file.is_program:
            return replace(policy, main=find_main(file) or file.entry or None)
    return policy


def resolved_in(entry: Entry[Any], image: Image | None, may_be_import: bool) -> object:
    """With an image, the entry must have its file."""
    names = Names(image.members[entry.file or ""]) if image else Addresses()
    with blame(entry.origin):
        item = (may_be_import and _filled(entry.value, names)) or _resolved(entry.value, names)
    return _moved(item, _base(entry, image) if image else 0)


def _base(entry: Entry[Any], image: Image) -> int:
    return sum(file.base for file in image.files if file.label == entry.file)


def resolved_fact(entry: Entry[NamedFact], image: Image | None) -> Fact[About]:
    def found(part: Entry[Any]) -> Any:
        """An address need not be where a symbol starts, as those of the user's lines must."""
        at = part.value.function if isinstance(part.value, NamedArgument) else part.value
        if not (image and isinstance(at, int)):
            return resolved_in(part, image, may_be_import=False)
        if not image.members[part.file or ""].in_code(at):
            raise InputError(f"{part.origin}: {at:#x} is outside the file's code; learn from the command again")
        return _moved(_resolved(part.value, Addresses()), _base(part, image))

    kind, subject, target, detail = entry.value
    return Fact(kind, found(Entry(subject, entry.origin, entry.file)), found(target) if target else None, detail)


def _filled(value: object, names: Names | Addresses) -> Filled | None:
    """A secret that names an import."""
    if not (isinstance(value, NamedArgument) and isinstance(value.function, str) and names.is_import(value.function)):
        return None
    if not value.pointee:
        raise InputError(f"the file only imports '{value.function}'; name the bytes that it fills, as in arg0[:]")
    return Filled(value.function, value.index, value.start, value.stop, value.path)


def _resolved(value: object, names: Names | Addresses) -> object:
    match value:
        case str() | int():
            return names.function(value)
        case NamedArgument(function, index, pointee, start, stop, path):
            return Argument(names.function(function), index, pointee, start, stop, path)
        case NamedArray(argument, element, count):
            return OwnedArray(names.function(argument.function), argument.index, element, count)
        case NamedGlobal():
            return names.variable(value)
        case NamedRange(argument, width, low, high):
            return ValueRange(names.function(argument.function), argument.index, width, low, high)
    return value


def _moved(item: object, base: int) -> object:
    match item:
        case int():
            return base + item
        case Argument() | OwnedArray():
            return replace(item, function=base + item.function)
        case Global():
            return replace(item, address=base + item.address)
        case ValueRange():
            return item._replace(function=base + item.function)
        case Waiver():
            return item._replace(address=base + item.address)
        case (int(address), count):
            return base + address, count
    return item


def _check_agreement(policy: Policy) -> None:
    def refuse(key: str, item: object, message: str) -> InputError:
        return InputError(policy.blame(key, item) + message)

    loops, tables, ranges = dict(policy.loops), dict(policy.tables), {item[:2]: item for item in policy.ranges}
    for loop in policy.loops:
        if loops[loop[0]] != loop[1]:
            raise refuse("loops", loop, "that loop is given two different bounds")
    for table in policy.tables:
        if tables[table[0]] != table[1]:
            raise refuse("tables", table, "that load is given two different sizes")
    for values in policy.ranges:
        if ranges[values[:2]] != values:
            raise refuse("ranges", values, "that argument is given two different ranges")
    for waiver in policy.waived:
        if waiver.address in loops or waiver.address in tables:
            raise refuse("waive", waiver, "that site is also under 'loops' or 'tables'; keep one of the two")
    if policy.learned and policy.whole_file:
        raise InputError("what a command showed goes with named secrets or functions, and not with a whole-file run")
    if policy.main and not policy.whole_file:
        raise refuse("main", policy.main, "only the named functions are analysed; add 'whole_file = true'")
    for argument in () if policy.whole_file else policy.public:
        if argument.function not in policy.named:
            message = "that function is not an entry point; name it under 'functions' or 'secret' too"
            raise refuse("public", argument, message)


def _check_public(policy: Policy) -> None:
    """A public place may only meet a secret one as an exception to it, by lying within it and being smaller."""
    secrets: list[Argument | Global] = [*policy.secrets, *policy.globals]
    publics: list[Argument | Global] = [*policy.public, *policy.public_globals]
    for secret in secrets:
        owner, outer = _intervals(secret)
        for public in publics:
            other, inner = _intervals(public)
            if (owner, len(outer)) != (other, len(inner)):
                continue
            pairs = list(zip(inner, outer, strict=True))
            meets = all(a[0] < b[1] and b[0] < a[1] for a, b in pairs)
            if meets and (inner == outer or not all(b[0] <= a[0] and a[1] <= b[1] for a, b in pairs)):
                where = policy.origins["secret", secret]
                message = f"that place is also secret ({where}); 'public' can only name a part of a wider secret"
                raise InputError(policy.blame("public", public) + message)


def _intervals(place: Argument | Global) -> tuple[object, list[tuple[float, float]]]:
    """Whose place it is, and its offsets in each object on the way there."""
    hops = [(0, inf) if offset is None else (offset, offset + 1) for offset in place.path]
    found: list[tuple[float, float]] = [*hops, (place.start, inf if place.stop is None else place.stop)]
    if isinstance(place, Argument):
        return (place.function, place.index, place.pointee), found
    return None, [(place.address + found[0][0], place.address + found[0][1]), *found[1:]]
