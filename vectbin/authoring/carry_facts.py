"""Find in a new build what the lines under `learned` are about."""

from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache

from vectbin.authoring.builds import Build
from vectbin.authoring.counterparts import Counterpart
from vectbin.match import features
from vectbin.policy.facts import Fact
from vectbin.policy.model import About, Argument, Global

_LEARN_AGAIN = "learn again with --command"


class FactCarrier:
    def __init__(self, old: Build, new: Build, function: Callable[[int], Counterpart]) -> None:
        self._old, self._new, self._function = old, new, function
        self._instructions = cache(self._pair_instructions)

    def carry(self, fact: Fact[About]) -> tuple[Fact[About] | None, str | None]:
        """The fact in the new build, and any doubt about it.

        Only those that set the scope are doubted. Without one of the others, more is analysed, or less is known of it.
        """
        subject = fact.subject
        if isinstance(subject, Global):
            return None, f"a variable is not carried; {_LEARN_AGAIN}"
        places = [subject.function if isinstance(subject, Argument) else subject, *filter(None, [fact.target])]
        found = [self._find(place) for place in places]
        doubt = next((f"{x.doubt}; {_LEARN_AGAIN}" for x in found if x.doubt), None)
        sets_scope = fact.kind in ("entry", "relay", "inferred", "unseen", "lost", "secret", "call")
        if not all(x.addresses for x in found) or (doubt and fact.kind in ("apart", "branch", "skip")):
            return None, doubt if sets_scope or fact.kind == "reached" else None
        at, *target = (x.addresses[0] for x in found)
        moved = replace(subject, function=at) if isinstance(subject, Argument) else at
        return Fact(fact.kind, moved, target[0] if target else None, fact.detail), doubt if sets_scope else None

    def _find(self, address: int) -> Counterpart:
        start = self._old.program.xrefs.start_before(address) or address
        found = self._function(start)
        if not found.addresses:
            return found
        pairs, is_same = self._instructions(start, found.addresses[0])
        if address != start and address not in pairs:
            return Counterpart((), "the instruction is gone")
        doubt = found.doubt or (None if is_same else f"{self._old.name(start)} has changed")
        return Counterpart((found.addresses[0] if address == start else pairs[address],), doubt)

    def _pair_instructions(self, old: int, new: int) -> tuple[dict[int, int], bool]:
        """For two functions. Also whether they are the same but for registers and addresses."""
        mine, theirs = (
            sorted(
                (x.address, features.form(x)) for x in build.program.function(at).operations() if x.text[:3] != "nop"
            )
            for build, at in ((self._old, old), (self._new, new))
        )
        forms = [[form for _, form in side] for side in (mine, theirs)]
        blocks = (
            [(0, 0, len(mine))]
            if forms[0] == forms[1]
            else SequenceMatcher(None, forms[0], forms[1], autojunk=False).get_matching_blocks()
        )
        return {mine[a + n][0]: theirs[b + n][0] for a, b, size in blocks for n in range(size)}, forms[0] == forms[1]
