"""What a seed's program may use, and what its caller does to it."""

from random import Random

_CONSTRUCTS = {
    "loop": 0.6,
    "secret loop": 0.4,
    "switch": 0.4,
    "return": 0.5,
    "call": 0.5,
    "function pointer": 0.15,
    "division": 0.4,
    "secret index": 0.4,
    "arguments": 0.6,
    "stack": 0.4,
    "global": 0.4,
    "global store": 0.1,
    "block function": 0.15,
    "heap": 0.2,
    "vla": 0.06,
}
"""The share of programs that may use each. A program with all of them would hide one fault behind another."""
_HAZARDS = {
    "exceptions": 0.12,
    "longjmp": 0.06,
    "float": 0.15,
    "unaligned": 0.2,
    "overlap": 0.15,
    "deep": 0.08,
    "key copy": 0.15,
    "kept": 0.1,
    "wide": 0.15,
}
_EXTRAS = {
    "no extra": 30,
    "board": 12,
    "own board": 12,
    "tally": 7,
    "option": 8,
    "read-only": 7,
    "short": 7,
    "late": 4,
    "input": 7,
    "handle": 6,
    "items": 18,
    "vector": 14,
}
"""What the sixth argument is. A program that has a board of its own does not use it."""
_PLAIN_EXTRAS = ("no extra", "no extra", "items", "vector")
_USES = {"written": 0.5, "filled": 0.6, "empty": 0.3, "across pages": 0.5}
"""Of the caller's array of run-time length. Only one that is written is filled first. It may lie across two pages when
it is traced."""
_ITEM_BYTES = (1, 2, 4, 4, 8)
_POLICIES = {"exact": 35, "too long": 12, "too short": 13, "function": 15, "no policy": 25}
_OWNED = 0.6

_EXCLUDED = {
    "own board": {"return", "exceptions", "longjmp"},  # it must be withdrawn on the way out
    "tally": {"exceptions"},  # a jump may not pass a destructor
    "exceptions": {"longjmp"},
    "handle": {"kept"},
    "input": {"overlap"},
    "no policy": {"owned"},
}


def choose(random: Random, plain: bool) -> frozenset[str]:
    """A plain program has no hazard, and a policy that says all there is to say."""
    chosen = {name for name, share in _CONSTRUCTS.items() if random.random() < share}
    if plain:
        full = _with_items(random, chosen | {random.choice(_PLAIN_EXTRAS), "exact", "owned"})
        return full | {"filled"} if {"vector", "written"} <= full else full  # no policy can name its length
    chosen |= {name for name, share in {**_HAZARDS, "owned": _OWNED}.items() if random.random() < share}
    for weights in (_EXTRAS, _POLICIES):
        chosen.update(random.choices(list(weights), list(weights.values())))
    for name, others in _EXCLUDED.items():
        if name in chosen:
            chosen -= others
    if chosen & {"board", "own board"}:
        chosen.add(random.choice(("thread", "signal")))
    if "board" in chosen and random.getrandbits(1):
        chosen.add("busy")
    if "own board" in chosen:
        chosen.add(random.choice(("global board", "heap board", "stack board")))
    if "float" in chosen and not chosen & {"exceptions", "own board"}:
        chosen.add("traps")
    if chosen & {"kept", "handle"} and not is_inferred(chosen) and random.getrandbits(1):
        chosen.add("only setup")
    return _with_items(random, chosen)


def _with_items(random: Random, chosen: set[str]) -> frozenset[str]:
    if not chosen & {"items", "vector"}:
        return frozenset(chosen)
    uses = {name for name, share in _USES.items() if random.random() < share}
    uses -= set() if "written" in uses else {"filled"}
    return frozenset({*chosen, *uses, f"item={random.choice(_ITEM_BYTES)}"})


def item_bytes(features: frozenset[str]) -> int:
    """Of each element of the caller's array, or 0 if there is none."""
    return next((size for size in _ITEM_BYTES if f"item={size}" in features), 0)


def is_inferred(features: set[str] | frozenset[str]) -> bool:
    return bool(features & {"function", "no policy"})
