"""Write a resolved policy as TOML."""

import json
from collections.abc import Callable, Iterable

from vectbin.policy.file import VERSION
from vectbin.policy.model import Argument, Policy


def to_toml(policy: Policy, name: Callable[[int], str] = hex) -> str:
    """`parse_policy` and `resolve` give the same policy back. `name` spells a function."""
    lists = {
        "functions": map(name, policy.inferred),
        "secret": (spell(argument, name) for argument in policy.secrets),
        "public": (spell(argument, name) for argument in policy.public),
        "tables": (f"{address:#x}:{size}" for address, size in policy.tables),
        "loops": (f"{address:#x}:{count or 'learn'}" for address, count in policy.loops),
    }
    return f"version = {VERSION}\n" + "".join(_list(key, items) for key, items in lists.items())


def spell(argument: Argument, name: Callable[[int], str]) -> str:
    span = f"[{argument.start or ''}:]" if argument.stop is None else f"[{argument.start}:{argument.stop}]"
    return f"{name(argument.function)}:arg{argument.index}{span if argument.pointee else ''}"


def quoted(text: str) -> str:
    """A TOML string, in which nothing can act on a terminal."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped)


def _list(key: str, items: Iterable[str]) -> str:
    lines = "".join(f"    {quoted(item)},\n" for item in items)
    return lines and f"{key} = [\n{lines}]\n"
