"""What a run found and did. Every address is one of the input file."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal, get_args

from vectbin.options import Options
from vectbin.results.evidence import VerifyReport

Kind = Literal["load", "store", "branch", "division", "call", "unanalysed", "doit", "silent-store", "comp-simp"]
"""`call` hands a secret to code that was not analysed; `unanalysed` is such code itself."""

Status = Literal["hardened", "remaining"]
Evidence = Literal["owned", "readable", "unproven"]
Layout = Literal["in place", "packed copy", "dummy slots"]
Bound = Literal["public", "proven", "array", "computed", "declared", "learned"]
"""What ends a loop or a recursion once no secret does. `public` is an exit of its own that no secret controls."""
Category = Literal["table cipher", "cipher-like", "lookups", "other"]
"""What a function looks like, from the most likely to handle real secrets to the least. It only orders the report."""
Concern = Literal["key material", "data", "not followed", "bookkeeping"]
"""What a site gives away, gravest first. `bookkeeping` serves as a length, pointer or mode, but may be secret."""
Rank = Literal["confirmed", "reached", "possible"]
"""Two secrets gave different traces there; a run showed a secret there; or only the analysis did."""
RANKS: tuple[Rank, ...] = get_args(Rank)
CONCERNS: tuple[Concern, ...] = get_args(Concern)


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int


@dataclass(frozen=True)
class Step:
    """One instruction on the way from a secret to a site."""

    function: str
    address: int
    instruction: str
    source: SourceLine | None = None
    file: str | None = None


@dataclass(frozen=True)
class Extent:
    """The bytes that a secret address can reach."""

    base: str
    """The public part of the address, in words."""
    size: int
    stride: int
    element: int
    evidence: Evidence
    length: str | None = None
    """In words, if it is computed at run time. `size` is then that of one element."""


@dataclass(frozen=True)
class Site:
    kind: Kind
    function: str
    address: int
    instruction: str
    status: Status
    secret: str
    """The secret that reaches the site, in `--secret` syntax where it has one."""
    path: tuple[Step, ...] = ()
    extent: Extent | None = None
    method: str | None = None
    """How the site was hardened; in a scan, how it would be. None if it cannot be."""
    reason: str | None = None
    """Why it remains."""
    remedy: str | None = None
    """What the user can do about it, such as a policy line."""
    strategy: str | None = None
    """For a load or store with a `method`: the kind of sweep."""
    layout: Layout | None = None
    """And where the swept bytes are."""
    bound: Bound | None = None
    """For a branch with a `method` that ends a loop or a recursion."""
    source: SourceLine | None = None
    policy_lines: tuple[str, ...] = ()
    """Lines of TOML, any one of which would settle it."""
    file: str | None = None
    """In a run on several files, the `name` of the one that it is in."""
    cause: str | None = None
    """The input and the field that make it secret. Sites that share one are mostly settled together."""
    concern: Concern | None = None
    """A guess, which only orders the report."""
    rank: Rank | None = None
    """For one that remains, if a command was learned from."""
    observed: str | None = None
    """What the runs showed there, such as the two traces."""


@dataclass(frozen=True)
class Export:
    """One that was analysed, by the sites that its secrets reach. A scan says what `harden` would make of it."""

    name: str
    status: Literal["clean", "hardened", "leaking"]
    concern: Concern | None = None
    """The gravest that remains."""


@dataclass(frozen=True)
class Function:
    """One that has sites."""

    name: str
    address: int
    category: Category
    file: str | None = None


@dataclass(frozen=True)
class Assumption:
    """A guess on which the result rests."""

    rule: str
    """One sentence, the same for every use of the rule."""
    function: str
    detail: str = ""


@dataclass(frozen=True)
class Escape:
    """A secret that an entry point leaves in its caller's memory."""

    function: str
    secret: str
    """Those bytes in `--secret` syntax."""


@dataclass(frozen=True)
class File:
    """What ties a report to an ELF file."""

    sha256: str
    build_id: str | None
    size: int
    code_size: int
    """The bytes of its executable segments."""


@dataclass(frozen=True)
class Part:
    """One of the files of a run on several."""

    name: str
    """What stands before the `!` where a policy names a place in it."""
    input: str
    output: str | None
    input_file: File | None
    output_file: File | None
    functions_analysed: int


@dataclass(frozen=True)
class Request:
    """What the run was told is secret."""

    functions: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    owned: tuple[str, ...] = ()
    file: str | None = None
    sha256: str | None = None
    """Of the policy file's bytes."""
    text: str = ""
    """All of the above as one policy, with addresses for names."""
    lines: tuple[str, ...] = ()
    """Each entry of that policy, as in `public: f:arg1`, with readable names."""

    @property
    def text_sha256(self) -> str:
        return hashlib.sha256(self.text.encode(errors="surrogateescape")).hexdigest()


@dataclass(frozen=True)
class Pruning:
    """How the instructions that could leak through one channel were narrowed down to its sites."""

    kind: Kind
    considered: int
    by_taint: int
    by_ranges: int
    by_solver: int
    left: int
    over_budget: int
    """Those among `left` that the solver did not decide."""


@dataclass(frozen=True)
class Rescan:
    """What a scan of an output made of the record in it."""

    original_sha256: str
    hardened_by: str
    """The version of vectbin."""
    confirmed: int
    """Sites that the record calls hardened, and in whose code the scan found no leak."""
    unexpected: int
    """Remaining sites that the record does not admit to."""


@dataclass(frozen=True)
class Report:
    command: Literal["scan", "harden"]
    input: str
    output: str | None
    entry_points: tuple[str, ...]
    functions_analysed: int
    exports_not_analysed: tuple[str, ...]
    sites: tuple[Site, ...]
    assumptions: tuple[Assumption, ...]
    escapes: tuple[Escape, ...]
    needs_avx512: bool = False
    """Whether the output stops at load on a CPU without it. False in a scan."""
    targets: tuple[str, ...] = ()
    """Those for which the output has code, the best first."""
    warnings: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()
    tool_version: str = ""
    options: Options = field(default_factory=Options)
    policy: Request = field(default_factory=Request)
    input_file: File | None = None
    output_file: File | None = None
    rescan: Rescan | None = None
    pruning: tuple[Pruning, ...] = ()
    needs_avx2: bool = False
    """Whether the output stops at load on a CPU without it, though not for lack of AVX-512."""
    files: tuple[Part, ...] = ()
    """Empty unless there are several. The input and the output above are then the first one's."""
    exports: tuple[Export, ...] = ()
    """Empty in a scan of an output."""
    not_exercised: tuple[Site, ...] = ()
    """What was left as it is in code that the command did not lead a secret to. These are not among the `sites`."""
    verification: VerifyReport | None = None
    """What running the output showed, if that was asked for."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its `files`, or else the only one."""
        alone = Part("", self.input, self.output, self.input_file, self.output_file, self.functions_analysed)
        return self.files or (alone,)

    @property
    def hardened(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.status == "hardened")

    @property
    def remaining(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.status == "remaining")

    @property
    def exit_status(self) -> int:
        is_unproven = self.verification and (self.verification.exit_status or not self.hardened)
        return 1 if self.remaining or is_unproven else 0
