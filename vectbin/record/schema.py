"""The record as it is stored: this document as JSON, compressed with zlib. The names and the order are the format."""

from typing import Annotated

from msgspec import Meta, Struct

from vectbin.analysis.domain.labels import SourceKind
from vectbin.analysis.domain.roots import Kind as RootKind
from vectbin.codegen.tags import Role, Tag
from vectbin.options import Strategy
from vectbin.results.model import Category, Kind, Status
from vectbin.support.cpu import TargetName

VERSION = 1

_Natural = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
_Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_KIND_NAMES = (
    "NUMBER FRAME STACK IMAGE FIXED BOUND RESOLVED IMPORT THREAD HEAP UNKNOWN INPUT "
    "ALLOCA THREAD_DATA THREAD_DISTANCE SHIFTED"
)
ROOT_KINDS = [RootKind[name] for name in _KIND_NAMES.split()]
"""By the number that a record stores, so a new kind goes last. The analysis orders them in its own way."""
_RootKind = Annotated[int, Meta(ge=0, lt=len(ROOT_KINDS))]
_Lineage = Annotated[list[tuple[_RootKind, int | str]], Meta(min_length=1, max_length=64)]


class StoredOptions(Struct):
    strategy: Strategy
    batch: bool
    targets: tuple[TargetName, ...]
    doit: int | None
    silent_stores: bool
    comp_simp: bool


class StoredVariant(Struct):
    """The stretches go by column, as differences, which compress to about a byte each."""

    target: TargetName
    entries: list[tuple[int, int]]
    forms: list[Annotated[tuple[Role | Tag, ...], Meta(min_length=1)]]
    """Each is a role and its tags."""
    form: list[_Natural]
    gap: list[_Natural]
    size: list[Annotated[int, Meta(gt=0)]]
    function: list[int]
    origin: list[int]


class StoredShortcuts(Struct):
    unfollowed: tuple[tuple[int, int, str], ...]
    given_up: tuple[int, ...]
    specialised: tuple[tuple[int, int], ...] = ()


class StoredRecord(Struct):
    version: int
    tool_version: str
    input_sha256: _Digest
    policy: str
    options: StoredOptions
    entry_points: Annotated[tuple[int, ...], Meta(min_length=1)]
    decided: list[tuple[int, bool, SourceKind, int, int, _Lineage]]
    """The entry point, whether the input is public, and the input: its kind, start, stop and object."""
    sites: list[tuple[Kind, str, _Natural, str, Status, str, str | None]]
    functions: list[tuple[str, _Natural, Category]]
    assumptions: list[tuple[str, str, str]]
    variants: list[StoredVariant]
    shortcuts: StoredShortcuts | None = None
    together: dict[str, _Digest] = {}
    dead_checks: tuple[int, ...] = ()
    unexercised: tuple[tuple[int, str], ...] = ()
    entry_targets: list[tuple[int, _Lineage, list[_Natural | str | None]]] = []
    """The entry point, a function pointer that it is handed, and the functions and imports that this may be."""
