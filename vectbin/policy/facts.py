"""What a run of the user's command showed: the lines under `learned`.

They choose what is analysed, and bound what the code does not. Each bound is guarded, so none can change a result.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar, get_args

from vectbin.errors import InputError
from vectbin.support.grouping import grouped

Subject = TypeVar("Subject")

FactKind = Literal[
    "entry",
    "relay",
    "inferred",
    "unseen",
    "lost",
    "secret",
    "apart",
    "call",
    "branch",
    "skip",
    "reached",
    "object",
    "range",
    "loop",
]
KINDS: tuple[FactKind, ...] = get_args(FactKind)
OF_FUNCTIONS: tuple[FactKind, ...] = ("entry", "relay", "inferred", "unseen", "lost", "apart", "skip")
"""The kinds whose subject may be a symbol."""
_BOUNDS = ("object", "range", "loop")
OUTSIDE = "outside"
"""In place of a call's target: code of another file."""
IMPORT = "import "
_SIGNS: dict[FactKind, str] = {"call": "->", "branch": "->", "object": "<=", "range": "<", "loop": "<="}
_EXAMPLES: dict[FactKind, str] = {
    "call": "0x1a2b -> 0x3c40",
    "branch": "0x1a2b -> 0x1a40",
    "object": "0x1a2b <= 4104",
    "range": "0x1a2b < 1024",
    "loop": "0x1a2b <= 64",
}
_LINE = re.compile(r"(?P<kind>\w+)\s+(?P<rest>\S.*)", re.DOTALL)


class Fact(NamedTuple, Generic[Subject]):
    kind: FactKind
    subject: Subject
    """A function, an instruction, or for `secret` a place."""
    target: int | None = None
    """Where a call or a branch went, if that is in the files."""
    detail: str = ""
    """All else that stands after the sign."""


def split(line: str) -> tuple[FactKind, str, str]:
    """The kind, and what stands before and after its sign."""
    match = _LINE.fullmatch(line.strip())
    kind = next((kind for kind in KINDS if match and match["kind"] == kind), None)
    if match is None or kind is None:
        raise InputError(f"expected one of {', '.join(KINDS)}, and then what it is about")
    if kind not in _SIGNS:
        return kind, match["rest"], ""
    subject, _, rest = (part.strip() for part in match["rest"].partition(f" {_SIGNS[kind]} "))
    if not rest or (kind in _BOUNDS and not re.fullmatch(r"[0-9]{1,20}", rest)):
        raise InputError(f"expected a line like '{kind} {_EXAMPLES[kind]}'")
    return kind, subject, rest


def joined(kind: FactKind, subject: str, rest: str) -> str:
    return f"{kind} {subject} {_SIGNS[kind]} {rest}" if kind in _SIGNS else f"{kind} {subject}"


@dataclass(frozen=True)
class Learned(Generic[Subject]):
    facts: tuple[Fact[Subject], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.facts)

    def subjects(self, kind: FactKind) -> list[Subject]:
        return list(dict.fromkeys(fact.subject for fact in self.facts if fact.kind == kind))

    def addresses(self, kind: FactKind) -> list[int]:
        return [subject for subject in self.subjects(kind) if isinstance(subject, int)]

    def about(self, kind: FactKind, subject: Subject) -> list[Fact[Subject]]:
        return self._index.get((kind, subject), [])

    def bound(self, at: Subject, *kinds: FactKind) -> int | None:
        """The largest that lines of these kinds give an instruction."""
        return max((int(fact.detail) for kind in kinds for fact in self.about(kind, at)), default=None)

    def skips(self, at: Subject, callee: Subject) -> bool:
        """Whether a call is left out of the analysis."""
        return bool(self.about("skip", at) or self.about("skip", callee))

    @cached_property
    def _index(self) -> dict[tuple[FactKind, Subject], list[Fact[Subject]]]:
        return grouped(self.facts, lambda fact: (fact.kind, fact.subject))
