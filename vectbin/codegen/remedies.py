"""What a user can do about a refusal. Each remedy is given its details, and returns None if it does not apply."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import argument_index, spelled
from vectbin.analysis.domain.roots import GLOBALS, Root
from vectbin.analysis.taint.advice import Advice, policy_line, use_function
from vectbin.policy.model import OwnedArray
from vectbin.policy.write import quoted, spell
from vectbin.support.text import quote

Details = Mapping[str, Any]
Remedy = Callable[[Details], Advice | None]


class OwnedBytes(NamedTuple):
    """The detail `bytes`: those that `--owned` would have to name."""

    function: str
    root: Root
    start: int
    stop: int | None
    """None if it is not known."""

    def of_argument(self) -> "OwnedBytes | None":
        return self if argument_index(self.root) is not None else None


def of_cause(details: Details) -> Advice | None:
    advice: Advice | None = details["cause"].advice
    return advice


def harden_by_name(details: Details) -> Advice:
    return use_function("harden it all the same", details["function"])


def linearize_by_name(details: Details) -> Advice:
    return use_function("try it without the limits of a whole-file run", details["function"])


def own(details: Details) -> Advice | None:
    return _add_owned(details.get("bytes"), "these bytes are writable and no other thread uses them")


def own_array(details: Details) -> Advice | None:
    """`array` has the arguments that are its start and its count, and the size of an element."""
    if details["array"] is None:
        return None
    pointer, count, element = details["array"]
    place = spell(OwnedArray(0, pointer, element, count), lambda _: details["function"])
    advice = Advice(f"add --owned {quote(place)}", (policy_line("owned", place),))
    return _provided("the array has that many bytes, all writable, and no other thread uses them", advice)


def own_held(details: Details) -> Advice | None:
    """For an array in a structure, or behind one's pointer, whose length `--owned` can only give as a number."""
    named = details["bytes"]
    return own(details) if named and (named.start or not named.of_argument()) else None


def own_to_read(details: Details) -> Advice | None:
    return _add_owned(details.get("bytes"), "these bytes can be read")


def size_table(details: Details) -> Advice | None:
    """`table` is the address of a load whose table a size would bound."""
    at = details.get("table")
    return None if at is None else _add_line("tables", f"{at:#x}:BYTES", ", with the size of the table")


def read_table(details: Details) -> Advice | None:
    size = details["size"]
    return (
        _provided(f"all {size} bytes can be read", _add_line("tables", f"{details['at']:#x}:{size}")) if size else None
    )


def bound_loop(details: Details) -> Advice:
    declared = _add_line("loops", f"{details['at']:#x}:COUNT", ", with the most iterations")
    learned = f"{details['at']:#x}:learn"
    return Advice(f"{declared.text}, or {quoted(learned)}", (*declared.lines, policy_line("loops", learned)))


def bound_recursion(details: Details) -> Advice:
    return _add_line("loops", f"{details['at']:#x}:COUNT", ", with the most calls that can be nested")


def avoid_masks(_: Details) -> Advice:
    return Advice(
        "a load needs no mask if its bytes are declared with --owned F:argN[LO:HI], or its table in the policy"
    )


def _add_line(key: str, item: str, capitals: str = "") -> Advice:
    """`capitals` says what goes in their place."""
    line = policy_line(key, item)
    return Advice(f"add to the policy: {line}{capitals}", (line,))


def _provided(condition: str, advice: Advice) -> Advice:
    return Advice(f"if {condition}, {advice.text}", advice.lines)


def _add_owned(named: OwnedBytes | None, condition: str) -> Advice | None:
    if named is None:
        return None
    function, root, start, stop = named
    if root.in_file:
        root, start, stop = GLOBALS, root.key + start, stop and root.key + stop
    place = spelled(function, Source("span", root, start, start + 1 if stop is None else stop))
    if place is None or root.is_many or root.is_local:
        return None
    place = f"{place.rpartition(':')[0]}:END]" if stop is None else place
    may_be_passed = start == 0 and argument_index(root) is not None
    capitals = (
        "" if stop else ", with the offset at which the object ends" + ": a number, or as in 4*arg2" * may_be_passed
    )
    return _provided(condition, Advice(f"add --owned {quote(place)}{capitals}", (policy_line("owned", place),)))
