"""What a user can do about a remaining site: a sentence, and the policy lines that it comes to."""

from dataclasses import dataclass, replace

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import spelled
from vectbin.analysis.domain.roots import GLOBALS, Root
from vectbin.policy.write import quoted
from vectbin.support.text import quote


@dataclass(frozen=True)
class Advice:
    text: str
    lines: tuple[str, ...] = ()
    """Any one of them will do."""

    def provided(self, condition: str) -> "Advice":
        return replace(self, text=f"if {condition}, {self.text}")

    def given(self, what: str) -> "Advice":
        """Say what goes in place of the line's capitals."""
        return replace(self, text=f"{self.text}, with {what}")


def policy_line(key: str, *items: str) -> str:
    return f"{key} = [{', '.join(map(quoted, items))}]"


def add_line(key: str, item: str) -> Advice:
    line = policy_line(key, item)
    return Advice(f"add to the policy: {line}", (line,))


def add_owned(place: str) -> Advice:
    return Advice(f"add --owned {quote(place)}", (policy_line("owned", place),))


def use_function(purpose: str, function: str) -> Advice:
    return Advice(f"to {purpose}, use --function {quote(function)}", (policy_line("functions", function),))


def how_to_bound(branch: int) -> Advice:
    """For the loop that a branch ends."""
    declared, learned = add_line("loops", f"{branch:#x}:COUNT").given("the most iterations"), f"{branch:#x}:learn"
    return Advice(f"{declared.text}, or {quoted(learned)}", (*declared.lines, policy_line("loops", learned)))


def how_to_own(function: str, root: Root, start: int, stop: int | None) -> Advice | None:
    """For a store on bytes that may be shared. `stop` is None if it is not known."""
    if root.in_file:
        root, start, stop = GLOBALS, root.key + start, stop and root.key + stop
    place = spelled(function, Source("span", root, start, start + 1 if stop is None else stop))
    if place is None or root.is_many or root.is_local:
        return None
    place = f"{place.rpartition(':')[0]}:END]" if stop is None else place
    advice = add_owned(place).provided("these bytes are writable and no other thread uses them")
    return advice if stop else advice.given("the offset at which the object ends")
