"""An ELF file as the loader would map it. Addresses are the file's own, before any load bias."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from vectbin.elf.headers import PAGE, PT_GNU_RELRO, SHF_ALLOC, SHF_WRITE, Headers, align
from vectbin.elf.unwind.reader import FrameTable
from vectbin.support.demangle import readable, squeezed, without_arguments
from vectbin.support.grouping import grouped


@dataclass(frozen=True)
class Segment:
    start: int
    end: int
    writable: bool
    executable: bool


@dataclass(frozen=True)
class Symbol:
    """A symbol that this file defines. An IFUNC counts as a function, and its address is the resolver's."""

    name: str
    address: int
    size: int
    is_function: bool
    exported: bool
    is_ifunc: bool


@dataclass(frozen=True)
class ThreadLocal:
    """What a relocation says of a variable in the file's own thread-local block."""

    form: Literal["distance", "module", "offset", "descriptor"]
    """The slot holds its distance from the thread pointer, is one of `__tls_get_addr`'s two, or is called."""
    symbol: int | None
    """The offset of its symbol, if another module may interpose that."""
    addend: int


@dataclass(frozen=True)
class Relocation:
    """What the loader puts in a slot.

    `target` is the address in this file that the slot gets if nothing interposes, addend included. It is the
    resolver for "ifunc", and None for imports and for "other" (TLS, COPY and the like). `size` is the symbol's.
    """

    kind: Literal["relative", "symbol", "ifunc", "other"]
    target: int | None
    symbol: str | None
    size: int
    thread_local: ThreadLocal | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    path: Path
    data: bytes
    fixed_address: bool
    is_program: bool
    entry: int
    segments: tuple[Segment, ...]
    symbols: tuple[Symbol, ...]
    relocations: dict[int, Relocation]
    code_ranges: list[tuple[int, int]]
    initializers: tuple[int, ...]
    frames: FrameTable
    hardened: bool
    headers: Headers
    relocated_ranges: list[tuple[int, int]]  # sorted and disjoint
    build_id: bytes | None
    record: bytes | None  # what `elf.record.embed` put there
    unprotected: list[int] = field(default_factory=list)
    """Addresses that start out read-only, and that the file's code may make writable."""
    may_protect: bool = True
    """Whether its code may change the rights to any page, as by `mprotect`."""
    base: int = 0
    label: str = ""
    """In a run on several files: what `elf.linked` has added to its addresses, and its name among them."""

    def __repr__(self) -> str:
        return f"Image({str(self.path)!r})"

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def symbols_by_name(self) -> dict[str, list[Symbol]]:
        return grouped(self.symbols, lambda symbol: symbol.name)

    @property
    def own(self) -> "Image":
        """The file that is to be rewritten, by itself. This and the next four differ only for a `Linked`."""
        return self

    @property
    def files(self) -> tuple["Image", ...]:
        return (self,)

    @property
    def members(self) -> dict[str, "Image"]:
        """Each of the `files` as it was read, by its label."""
        return {self.path.name: self}

    def file_at(self, address: int) -> "Image":
        return self

    def with_members(self, members: Sequence["Image"]) -> "Image":
        """With other files in the place of the `members`."""
        return members[0]

    def with_own(self, own: "Image") -> "Image":
        return self.with_members([own if member is self.own else member for member in self.members.values()])

    def is_own(self, address: int) -> bool:
        """Only taint may rest on what lies in another file, since the output must work beside any build of that."""
        return not self.file_at(address).base

    def spelled(self, address: int, symbol: str | None = None) -> str:
        """As a policy names a place, given its symbol if it has one."""
        return symbol or f"{address:#x}"

    def symbols_named(self, name: str) -> list[Symbol]:
        """By their own names, or else their readable ones, with or without arguments or an `@` and the address."""
        if name in self.symbols_by_name:
            return self.symbols_by_name[name]
        name, _, address = name.partition("@")
        found = self._by_readable_name.get(squeezed(name), [])
        return [symbol for symbol in found if address in ("", hex(symbol.address))]

    @cached_property
    def _by_readable_name(self) -> dict[str, list[Symbol]]:
        named = [(name, symbol) for symbol in self.symbols if (name := readable(symbol.name)) != symbol.name]
        found = defaultdict(list)
        for name, symbol in named:
            for form in {name, without_arguments(name)}:
                found[squeezed(form)].append(symbol)
        return found

    def in_code(self, address: int) -> bool:
        for start, end in self.code_ranges:  # noqa: SIM110  (a generator is slow)
            if start <= address < end:
                return True
        return False

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if segment.start <= address < segment.end:
                return segment
        return None

    def read(self, address: int, size: int) -> bytes:
        """The bytes before relocation, with zeros for .bss. Fewer if the segment ends first."""
        return self.headers.read(address, size)

    def is_read_only(self, start: int, end: int) -> bool:
        """Whether the range lies in one segment and cannot change once it is relocated."""
        if not self.starts_read_only(start, end):
            return False
        # `mprotect` starts at a page, and how far it reaches in the segment is not known.
        return not any(x & -PAGE < end and self.segment_at(x) is self.segment_at(start) for x in self.unprotected)

    def starts_read_only(self, start: int, end: int) -> bool:
        segment = self.segment_at(start)
        if segment is None or end > segment.end:
            return False
        if not segment.writable:
            return True
        relro = self.headers.program(PT_GNU_RELRO)
        return relro is not None and relro.address <= start and end <= relro.address + relro.size

    def stays_writable(self, start: int, end: int) -> bool:
        """Whether the range lies in writable pages whose rights the file never changes."""
        segment, relro = self.segment_at(start), self.headers.program(PT_GNU_RELRO)
        if segment is None or not segment.writable or end > align(segment.end) or self.may_protect:
            return False
        return relro is None or relro.address + relro.size <= start

    def is_always_writable(self, start: int, end: int) -> bool:
        """As `stays_writable`, and no other module can protect them, since no variable starts or fills their pages."""
        sections = [x for x in self.headers.sections if x.flags & SHF_WRITE and x.flags & SHF_ALLOC]
        if not self.stays_writable(start, end) or not sections or any(x.alignment >= PAGE for x in sections):
            return False
        pages = range(start & -PAGE, end, PAGE)
        return not any(x.address <= page and page + PAGE <= x.address + x.size for x in sections for page in pages)

    def has_relocation(self, start: int, end: int) -> bool:
        """Whether the loader writes any byte of the range."""
        index = bisect_right(self.relocated_ranges, start, key=lambda span: span[1])
        return start < end and index < len(self.relocated_ranges) and self.relocated_ranges[index][0] < end
