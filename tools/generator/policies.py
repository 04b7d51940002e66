"""What vectbin is told about a program, and so which inputs a trace may vary."""

import json

from .features import is_inferred, item_bytes

_OBJECTS = {"bytes": ("subject:arg2", 16), "words": ("subject:arg3", 32), "key": ("subject:arg4", 32)}
_MATERIAL = ("setup:arg1", 32)
_EXTRA_BYTES = {"board": 96, "tally": 260, "option": 32, "read-only": 32, "short": 32}
"""The most that the argument can have. It may be null, read-only, shorter, or shared."""
_ITEMS = {"items": "subject:arg5[:]", "vector": "subject:arg5[0]->[:]"}


def policy(features: frozenset[str]) -> str | None:
    """Its extents may be wrong, but its assertions are true."""
    if "no policy" in features:
        return None
    keys: dict[str, list[str]] = {}
    if "function" in features:
        keys["functions"] = ["subject", *["setup"] * bool(features & {"kept", "handle"})]
    else:
        extents = list(_secret_objects(features).values())
        keys["secret"] = []
        if "only setup" not in features:
            extents += [("subject:arg5", size) for name, size in _EXTRA_BYTES.items() if name in features]
            keys["secret"] += ["subject:arg0", *(f"subject:arg{n}" for n in (6, 7, 8) if "wide" in features)]
            keys["secret"] += [place for name, place in _ITEMS.items() if name in features]
        keys["secret"] += [f"{place}[0:{_declared(size, features)}]" for place, size in extents]
    if "owned" in features and "only setup" not in features:
        keys["owned"] = [f"{place}[0:{size}]" for place, size in (_OBJECTS["bytes"], _OBJECTS["words"])]
        if {"items", "written"} <= features:
            keys["owned"].append(f"subject:arg5[0:{item_bytes(features)}*arg1]")
        keys["owned"] += ["subject:arg5[0:32]"] * ("vector" in features)  # its fields, and not its elements
    return "version = 1\n" + "".join(f"{key} = {json.dumps(places)}\n" for key, places in keys.items())


def secrets(features: frozenset[str]) -> list[str]:
    """For the driver: each secret value, and how many bytes of each object are secret."""
    words = [f"{name}={min(size, _declared(size, features))}" for name, (_, size) in _secret_objects(features).items()]
    words += ["secret-items"] * ("only setup" not in features and bool(features & _ITEMS.keys()))
    if is_inferred(features):
        return [*words, "s", "wide", "d"]
    return words if "only setup" in features else [*words, "s", *["wide"] * ("wide" in features)]


def _secret_objects(features: frozenset[str]) -> dict[str, tuple[str, int]]:
    objects = {} if "only setup" in features else dict(_OBJECTS)
    if "input" in features:  # then `bytes` is an output buffer, which may be the public input
        objects.pop("bytes", None)
    return objects | ({"material": _MATERIAL} if features & {"kept", "handle"} else {})


def _declared(size: int, features: frozenset[str]) -> int:
    return 4 * size if "too long" in features else size // 4 if "too short" in features else size
