"""Write a resolved policy as TOML, and read that back."""

import json
from collections.abc import Callable, Iterable

from vectbin.policy import facts
from vectbin.policy.file import VERSION, parse_policy
from vectbin.policy.model import RESULT, Argument, Filled, Global, OwnedArray, Policy, ValueRange, Waiver
from vectbin.policy.resolve import resolve

Namer = Callable[[int], str]


def to_toml(policy: Policy, name: Namer = hex, place: Namer = hex) -> str:
    """`name` spells a function, and `place` any other address."""
    listed = "".join(toml_list(key, items) for key, items in lists(policy, name, place).items())
    return f"version = {VERSION}\n{settings(policy, name)}{listed}"


def from_toml(text: str, origin: str) -> Policy:
    """Undoes `to_toml` with addresses, and needs no ELF file. Raises InputError."""
    return resolve(parse_policy(text, origin), None)


def settings(policy: Policy, name: Namer) -> str:
    lines = ["whole_file = true\n"] if policy.everything else []
    lines += [f"main = {quoted(name(policy.main))}\n"] if policy.main else []
    if policy.inputs is not None:
        lines.append(f"inputs = [{', '.join(quoted(str(item or 'stdin')) for item in policy.inputs)}]\n")
    return "".join(lines)


def lists(policy: Policy, name: Namer, place: Namer = hex) -> dict[str, list[str]]:
    """The strings under each key."""
    items: dict[str, Iterable[object]] = {
        "functions": policy.inferred,
        "secret": (*policy.secrets, *policy.globals, *policy.imports),
        "public": (*policy.public, *policy.public_globals),
        "declassify": policy.declassified,
        "owned": (*policy.owned, *policy.owned_globals, *policy.owned_arrays),
        "ranges": policy.ranges,
        "tables": policy.tables,
        "loops": policy.loops,
        "waive": policy.waived,
        "learned": policy.learned.facts,
    }
    return {key: [spell(item, name, place) for item in listed] for key, listed in items.items()}


def spell(item: object, name: Namer, place: Namer = hex) -> str:
    match item:
        case Argument() if item.index == RESULT:
            return f"{name(item.function)}:return"
        case Argument():
            return f"{name(item.function)}:arg{item.index}{_bytes(item) if item.pointee else ''}"
        case OwnedArray(function, index, element, count):
            return f"{name(function)}:arg{index}[0:{f'{element}*' * (element > 1)}arg{count}]"
        case Filled():
            return f"{item.name}:arg{item.index}{_bytes(item)}"
        case Global():
            return f"global:{place(item.address)}{_bytes(item)}"
        case ValueRange(function, index, width, low, high):
            return f"{name(function)}:arg{index}:u{width}:{low}..{high}"
        case facts.Fact(kind, subject, target, detail):
            about = spell(subject, name if kind in (*facts.OF_FUNCTIONS, "secret") else place, place)
            return facts.joined(kind, about, detail if target is None else (name if kind == "call" else place)(target))
        case Waiver(address, reason, optional):
            return f"{place(address)}{'?' * optional}: {reason}"
        case (int(address), count):
            return f"{place(address)}:{count or 'learn'}"
    assert isinstance(item, int)
    return name(item)


def quoted(text: str) -> str:
    """A TOML string, in which nothing can act on a terminal."""
    escaped = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped)


def toml_list(key: str, items: Iterable[str]) -> str:
    lines = "".join(f"    {quoted(item)},\n" for item in items)
    return lines and f"{key} = [\n{lines}]\n"


def _bytes(item: Argument | Global | Filled) -> str:
    hops = "".join(f"[{':' if offset is None else offset}]->" for offset in item.path)
    return hops + (f"[{item.start or ''}:]" if item.stop is None else f"[{item.start}:{item.stop}]")
