"""What is secret, with every name resolved to an address of the input file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from vectbin.policy.facts import Fact, Learned

Hops = tuple[int | None, ...]
"""The offset of each pointer field that is followed. None stands for every element of an array of pointers."""
Input = int | Literal["files"]
"""A file descriptor, or all that the file's own code opens."""

RESULT = -1
"""In place of an argument's index: the value that the function returns."""


@dataclass(frozen=True)
class Argument:
    """An argument's value, or with `pointee`, the bytes `[start:stop]` that it points to."""

    function: int
    index: int
    """From 0, in System V order: six registers, then the stack."""
    pointee: bool = False
    start: int = 0
    stop: int | None = None
    """None for an unknown length."""
    path: Hops = ()
    """If not empty, the bytes are behind these pointer fields."""


@dataclass(frozen=True)
class Global:
    """The bytes `[start:stop]` from an address of the file, or behind the pointer fields there."""

    address: int
    start: int
    stop: int | None
    path: Hops = ()


@dataclass(frozen=True)
class Filled:
    """The bytes `[start:stop]` behind an import's argument, once it has returned."""

    name: str
    index: int
    start: int
    stop: int | None
    path: Hops = ()


@dataclass(frozen=True)
class OwnedArray:
    """The bytes that one argument points to, as many as `element` times the low dword of another."""

    function: int
    index: int
    element: int
    count: int | None
    """None for a single element."""


class ValueRange(NamedTuple):
    """The low `width` bits of an argument are from `low` to `high`, both included."""

    function: int
    argument: int
    width: int
    low: int
    high: int


class Waiver(NamedTuple):
    address: int
    reason: str
    optional: bool = False
    """The first scan need not find a site there."""


About = int | Argument | Global
"""What a learned fact is about."""
_SOME_SECRET, _SOME_LOOP = Argument(-1, 0), (-1, None)
"""They are about no code, and stand for the lines that were left out where it matters only whether there are any."""


@dataclass(frozen=True)
class Policy:
    inferred: tuple[int, ...] = ()
    """Entry points whose secrets are inferred."""
    secrets: tuple[Argument, ...] = ()
    """Declared secrets. Their functions are entry points too."""
    public: tuple[Argument, ...] = ()
    """Bytes declared public, which overrides both inference and a wider secret."""
    tables: tuple[tuple[int, int], ...] = ()
    """The address of a load, and the size in bytes of the table that it reads."""
    loops: tuple[tuple[int, int | None], ...] = ()
    """The address of a branch that ends a loop or of a recursive call, and its bound, or None to learn one."""
    owned: tuple[Argument, ...] = ()
    """Bytes that a function may rewrite, secret or not."""
    ranges: tuple[ValueRange, ...] = ()
    declassified: tuple[Argument, ...] = ()
    """What is public once its function has returned."""
    globals: tuple[Global, ...] = ()
    """The secret ones."""
    imports: tuple[Filled, ...] = ()
    """What is secret wherever the file calls these."""
    public_globals: tuple[Global, ...] = ()
    owned_globals: tuple[Global, ...] = ()
    owned_arrays: tuple[OwnedArray, ...] = ()
    inputs: tuple[Input, ...] | None = None
    """Those whose bytes are secret. None for all of them wherever secrets are inferred."""
    waived: tuple[Waiver, ...] = ()
    main: int | None = None
    """Where a whole-file run of a program starts."""
    everything: bool = False
    """Infer the secrets of every entry point, even if some are named."""
    learned: Learned[About] = field(default_factory=Learned)
    origins: Mapping[tuple[str, object], str] = field(default_factory=dict, compare=False, repr=False)
    """For messages: the line behind each item, by its key in the file and its value here."""

    @property
    def whole_file(self) -> bool:
        """Every entry point of the file is analysed, as when no function is named."""
        return self.everything or bool(self.imports) or not (self.inferred or self.secrets)

    @property
    def infers_all(self) -> bool:
        return self.everything or (self.whole_file and not self.globals and not self.imports)

    @property
    def named(self) -> set[int]:
        """The functions that are entry points by name."""
        policy = self.with_learned_secrets()
        return {*policy.inferred, *self.learned.addresses("entry"), *(secret.function for secret in policy.secrets)}

    @property
    def knows_readers(self) -> bool:
        """Whether a run has shown every function that gets a secret. It cannot follow those that the user infers."""
        return bool(self.learned) and {*self.inferred} <= {*self.learned.addresses("inferred")}

    def with_learned_secrets(self) -> "Policy":
        """With the places in which a run found a secret among those that are declared, and in place of a relay's.

        Secrets are inferred where it could not tell.
        """
        places, inferred = self.learned.subjects("secret"), self.learned.addresses("inferred")
        if not (places or inferred):
            return self
        kept = (secret for secret in self.secrets if not self.learned.about("relay", secret.function))
        return replace(
            self,
            inferred=tuple(dict.fromkeys((*self.inferred, *inferred))),
            secrets=tuple(dict.fromkeys((*kept, *(x for x in places if isinstance(x, Argument))))),
            globals=tuple(dict.fromkeys((*self.globals, *(x for x in places if isinstance(x, Global))))),
        )

    def for_summaries(self) -> "Policy":
        """All that the interpreter is told. A summary holds for any secrets, and rests on no assertion."""
        return replace(
            self,
            secrets=(_SOME_SECRET,) * bool(self.secrets),
            public=(),
            globals=(),
            public_globals=(),
            tables=(),
            loops=(),
            owned=(),
            owned_globals=(),
            owned_arrays=(),
            ranges=(),
            waived=self.waived if self.main else (),
            origins={},
        )

    def for_rewriting(self, is_reached: Callable[[int], bool]) -> "Policy":
        """That, and the assertions about the functions and instructions that one function leads to."""
        return replace(
            self.for_summaries(),
            tables=tuple(table for table in self.tables if is_reached(table[0])),
            loops=(_SOME_LOOP,) * bool(self.loops) + tuple(loop for loop in self.loops if is_reached(loop[0])),
            owned=tuple(place for place in self.owned if is_reached(place.function)),
            owned_globals=self.owned_globals,
            owned_arrays=tuple(array for array in self.owned_arrays if is_reached(array.function)),
            ranges=tuple(bound for bound in self.ranges if is_reached(bound.function)),
        )

    def in_scope_of(self, recorded: "Policy") -> "Policy":
        """With what an output's run had learned, if this one names the same secrets and has learned nothing."""
        is_same = ({*self.secrets}, {*self.inferred}) == ({*recorded.secrets}, {*recorded.inferred})
        return replace(self, learned=recorded.learned) if is_same and not (self.learned or self.whole_file) else self

    def blame(self, key: str, item: object) -> str:
        """The start of a message about an item."""
        return f"{self.origins[key, item]}: " if (key, item) in self.origins else ""

    def blame_function(self, function: int) -> str:
        secrets = (self.blame("secret", secret) for secret in self.secrets if secret.function == function)
        return self.blame("functions", function) or next(secrets, "")

    def with_sites_in(self, is_wanted: Callable[[int], bool]) -> "Policy":
        """Without the lines about any other instruction."""
        return replace(
            self,
            tables=tuple(table for table in self.tables if is_wanted(table[0])),
            loops=tuple(loop for loop in self.loops if is_wanted(loop[0])),
            waived=tuple(waiver for waiver in self.waived if is_wanted(waiver.address)),
        )

    def moved(self, entries: Mapping[int, int], copies: Mapping[int, int]) -> "Policy":
        """For the hardened file. `entries` has the entry points that moved, and `copies` every function's copy."""

        def move(arguments: tuple[Argument, ...], to: Mapping[int, int]) -> tuple[Argument, ...]:
            return tuple(replace(item, function=to.get(item.function, item.function)) for item in arguments)

        def move_fact(fact: Fact[About]) -> Fact[About]:
            subject = move((fact.subject,), entries)[0] if isinstance(fact.subject, Argument) else fact.subject
            subject = (
                entries.get(subject, subject)
                if fact.kind in ("entry", "apart", "relay") and isinstance(subject, int)
                else subject
            )
            return fact._replace(subject=subject, target=fact.target and entries.get(fact.target, fact.target))

        return replace(
            self,
            inferred=tuple(entries.get(function, function) for function in self.inferred),
            secrets=move(self.secrets, entries),
            public=move(self.public, entries),
            declassified=tuple(dict.fromkeys(self.declassified + move(self.declassified, copies))),
            learned=Learned(tuple(map(move_fact, self.learned.facts))) if entries else self.learned,
            main=self.main and entries.get(self.main, self.main),
        )
