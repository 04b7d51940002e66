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
}
"""What the sixth argument is. A program that has a board of its own does not use it."""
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
        return frozenset(chosen | {"no extra", "exact", "owned"})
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
    return frozenset(chosen)


def is_inferred(features: set[str] | frozenset[str]) -> bool:
    return bool(features & {"function", "no policy"})
