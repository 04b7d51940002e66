"""What a function does, in terms of its own inputs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from vectbin.analysis.domain.labels import InputUses, Labels, Source, either, union
from vectbin.analysis.domain.memory import SMALLEST_FIELD
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.transfer import Channel
from vectbin.ir.function import Function

ArgumentFacts = tuple[tuple[int | Root, Value], ...]
"""What is known about some argument registers, and about inputs that are function pointers."""
SummaryKey = tuple[int, ArgumentFacts]
"""A function's address, and the facts that it was summarised under."""


class Obstacle(Enum):
    """Why a call is not followed, or a function has no summary. Records hold the texts, which go after "which"."""

    IMPORT = "is imported", False
    C_LIBRARY = "belongs to the C library", False
    RECURSIVE = "is recursive", False
    TOO_DEEP = "is nested too deeply", False
    PAST_BUDGET = "is past the analysis budget", False
    FAILED = "made vectbin fail", False
    OUT_OF_TIME = "was not reached within the time limit", False
    NOT_EXERCISED = "met no secret in the run", False
    PAST_FILE_BUDGET = "is past the budget of a whole-file run", True
    SEPARATE = "a whole-file run analyses on its own", True
    SECRET_LENGTH = "takes it for a length, a pointer or a mode", True

    def __init__(self, text: str, is_lifted_by_naming: bool) -> None:
        self.text = text
        self.is_lifted_by_naming = is_lifted_by_naming
        """Whether it is a limit that a run with `--function` does not have."""

    @property
    def note(self) -> "Note":
        return Note(self.text, self)

    def note_on(self, callee: str) -> "Note":
        return Note(f"{callee}, which {self.text}", self)


class Note(NamedTuple):
    """What a report says of code that was not analysed."""

    text: str
    obstacle: Obstacle | None = None


class NoSummary(Exception):
    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note


class FollowedCall(NamedTuple):
    address: int
    callee: "Summary"
    passed: dict[int, int]
    """For each of the callee's labels that matter, by its bit, the caller's labels."""
    arguments: tuple[Value, ...]


class UnknownCall(NamedTuple):
    """A call through a pointer that may be any function. Its labels are not settled."""

    pointers: tuple[Root, ...]
    arguments: tuple[tuple[int, int], ...]
    """The labels of each one's value, and of all that it leads to."""


class ConditionalAssumption(NamedTuple):
    """An assumption that is listed if its labels turn out secret, or always if it has none."""

    rule: str
    detail: str
    labels: int | None = None


class Passed(NamedTuple):
    """How a secret reached a function: by a call, or in memory where another entry point left it."""

    caller: "Summary"
    address: int
    bit: int
    lent: Source | None = None
    """For a pointer that the entry point only kept, the bytes behind it. They have no label there."""


@dataclass
class EntrySecrets:
    pointers: Collection[int | None]
    """The arguments that may point to secrets, whether or not the function reads them."""
    labels: int = 0
    assumptions: list[ConditionalAssumption] = field(default_factory=list)
    inferred: dict[Source, bool] = field(default_factory=dict)
    """For each input that inference decided on, whether it is public."""
    left: dict[int, Passed] = field(default_factory=dict)
    """The labels that are secret only because an entry point left a secret there."""
    public: int = 0
    """The labels that the policy declares public."""
    globals: list[tuple[Root, int, int]] = field(default_factory=list)
    """The objects and bytes of the globals that it declares secret."""
    are_apart: bool = False
    """Whether no buffer that it is handed is also another."""
    runs_once: bool = False
    """Whether it never finds what an earlier call of its own left behind."""
    runs_last: bool = False
    """Whether it runs only after the one that runs once has ended."""


class Shortcuts(NamedTuple):
    """What a whole-file run on a large file left out. A later scan of its output must leave out the same."""

    unfollowed: tuple[tuple[int, int, str], ...]
    """A caller, a callee and the reason."""
    given_up: tuple[int, ...]
    specialised: tuple[tuple[int, int], ...] = ()
    """The callers and callees between which it did follow the functions that are passed. It did so nowhere else."""


@dataclass(eq=False)
class Summary:
    function: Function
    facts: ArgumentFacts
    labels: Labels
    uses: InputUses
    exit: State
    """The registers that changed, and the memory that outlives the call."""
    returns: bool
    observed: dict[tuple[int, Channel], int]
    notes: dict[int, Note]
    """Why the call or code at an address was not analysed."""
    carried: dict[int, int]
    calls: list[FollowedCall]
    assumptions: list[ConditionalAssumption]
    open_calls: frozenset[Root]
    """The inputs that it or a callee calls as unknown code, and that its caller may know."""
    unknown_calls: dict[int, UnknownCall]
    work: int
    """The steps that its run took."""
    callbacks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each call through an input that may be any function, the labels of that and of the arguments, unsettled."""
    after_checks: dict[int, int] = field(default_factory=dict)
    """For each instruction on the way to a throw, the labels of the checks that lead there."""
    dead_checks: tuple[int, ...] = ()
    """The branches to a throw that are never taken."""
    relevant: int = 0
    """The labels that reach an observer, here or in a callee."""
    closing: list[FollowedCall] = field(default_factory=list)
    """The calls that close a cycle. They are not among `calls`, which form none."""

    @property
    def all_calls(self) -> list[FollowedCall]:
        return self.calls + self.closing

    @cached_property
    def weight(self) -> int:
        """The stores and the inputs that a caller has to work through."""
        stored = [value.labels for *_, value in self.stores()]
        return len(stored) + either(self.relevant | union(stored)).bit_count()

    def stores(self) -> Iterator[tuple[Root, int, int, Value]]:
        """All that the function leaves in memory: the object, the bytes and the value."""
        return self.exit.stores()

    def settled(self) -> "Summary":
        """With each label put as what `labels` now says that it means."""
        settled = self.labels.settled
        self.uses.settle(settled)
        observed = {place: shown for place, labels in self.observed.items() if (shown := settled(labels))}
        calls = [
            call._replace(passed={bit: mine for bit, labels in call.passed.items() if (mine := settled(labels))})
            for call in self.calls
        ]
        assumptions = [guess._replace(labels=guess.labels and settled(guess.labels)) for guess in self.assumptions]
        relevant = union(observed.values()) | union(guess.labels or 0 for guess in assumptions)
        relevant |= union(mine for call in calls for mine in call.passed.values())
        return replace(
            self,
            exit=self.exit.relabelled(settled),
            observed=observed,
            calls=calls,
            assumptions=assumptions,
            after_checks={at: settled(labels) for at, labels in self.after_checks.items()},
            relevant=either(relevant),
        )

    def is_behind_secret_check(self, at: int, secret: int) -> bool:
        """That check is then the one site, and what throws adds none."""
        return bool(either(self.after_checks.get(at, 0)) & secret)


def is_bookkeeping(summary: Summary, source: Source) -> bool:
    """Whether an input is a field that serves only as a pointer, a count or a mode."""
    if source.kind != "field" or source.stop - source.start < SMALLEST_FIELD:
        return False
    return summary.uses.is_bookkeeping(summary.labels.existing(source), source.pointees)


def summaries_among(done: Mapping[SummaryKey, Summary | Note]) -> dict[SummaryKey, Summary]:
    return {key: found for key, found in done.items() if isinstance(found, Summary)}
