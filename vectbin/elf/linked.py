"""Several files in one address space, with the symbols between them bound.

One of them, the *own* file, keeps its addresses, and is the one that is rewritten. Each of the others lies at a base
that depends only on its place among the files, and that no instruction of the own file could reach.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import networkx

from vectbin.elf import scope
from vectbin.elf.image import Image, Relocation
from vectbin.elf.unwind.reader import FrameTable
from vectbin.errors import InputError

_BASE_BITS = 32
_MOST_FILES = 250
"""The analysis takes an offset of 2^40 for one without a bound."""
_THREAD_BITS = 10
"""A base less these bits sets a file's thread-local variables apart from the others'."""


class Member(NamedTuple):
    label: str
    """What stands before the `!` where a policy or a report names a place in it."""
    image: Image


@dataclass(frozen=True)
class Group:
    """Files that call each other, in the order of their labels."""

    members: tuple[Member, ...]
    is_known: Callable[[str], bool]
    """Whether an import stays one, whoever defines it."""
    ambiguous: frozenset[str]
    """The names that several files of the run define."""

    def linked(self, label: str) -> Linked:
        """As the file with this label sees them."""
        bases = [0 if x.label == label else number << _BASE_BITS for number, x in enumerate(self.members, 1)]
        bound = scope.bindings([member.image for member in self.members], self.is_known)
        files = []
        for (name, image), base, slots in zip(self.members, bases, bound, strict=True):
            moved = _moved(image, base)
            rebound = {base + at: _bound(image.relocations[at], to, bases[to.file]) for at, to in slots.items()}
            files.append(replace(moved, base=base, label=name, relocations=moved.relocations | rebound))
        files.sort(key=lambda file: file.base)
        whole = replace(
            files[0],
            segments=tuple(segment for file in files for segment in file.segments),
            symbols=tuple(symbol for file in files for symbol in file.symbols),
            relocations={at: slot for file in files for at, slot in file.relocations.items()},
            code_ranges=[span for file in files for span in file.code_ranges],
            initializers=tuple(at for file in files for at in file.initializers),
            frames=FrameTable.joined([file.frames for file in files]),
            relocated_ranges=[span for file in files for span in file.relocated_ranges],
        )
        return Linked(**vars(whole), group=self, by_base={file.base: file for file in files})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Linked(Image):
    """What cannot be joined, such as the bytes and the headers, is the own file's."""

    group: Group
    by_base: dict[int, Image]

    @cached_property
    def own(self) -> Image:
        return self.members[self.label]

    @cached_property
    def members(self) -> dict[str, Image]:
        return dict(self.group.members)

    @cached_property
    def files(self) -> tuple[Image, ...]:
        return tuple(self.by_base.values())

    def file_at(self, address: int) -> Image:
        return self.by_base.get(address >> _BASE_BITS << _BASE_BITS) or self.by_base[0]

    def with_members(self, members: Sequence[Image]) -> Image:
        return replace(self.group, members=tuple(map(Member, self.members, members))).linked(self.label)

    def spelled(self, address: int, symbol: str | None = None) -> str:
        file = self.file_at(address)
        is_plain = symbol and symbol not in self.group.ambiguous
        return f"{file.label}!" * (not is_plain) + (symbol or f"{address - file.base:#x}")

    def read(self, address: int, size: int) -> bytes:
        return self.file_at(address).read(address, size)

    def is_read_only(self, start: int, end: int) -> bool:
        return self.file_at(start).is_read_only(start, end)

    def starts_read_only(self, start: int, end: int) -> bool:
        return self.file_at(start).starts_read_only(start, end)

    def stays_writable(self, start: int, end: int) -> bool:
        return self.by_base[0].stays_writable(start, end)  # another file may be replaced by another build


def groups(
    members: Sequence[Member], is_known: Callable[[str], bool], tied: Iterable[Container[str]] = ()
) -> list[Group]:
    """Files whose labels are `tied` are in one group even if no symbol links them. Raises InputError."""
    members = sorted(members, key=lambda member: member.label)
    graph = networkx.empty_graph(len(members))
    for labels in tied:
        networkx.add_path(graph, [number for number, member in enumerate(members) if member.label in labels])
    for number, slots in enumerate(scope.bindings([member.image for member in members], is_known)):
        graph.add_edges_from((number, bound.file) for bound in slots.values())
    counts = Counter(name for member in members for name in member.image.symbols_by_name)
    ambiguous = frozenset(name for name, count in counts.items() if count > 1)
    parts = sorted(map(sorted, networkx.connected_components(graph)))
    return [_checked(Group(tuple(members[number] for number in part), is_known, ambiguous)) for part in parts]


def located(labels: Collection[str], own: str, address: int) -> tuple[str, int]:
    """The file and the address there, for one that the file `own` saw in a group with these labels."""
    number, offset = divmod(address, 1 << _BASE_BITS) if len(labels) > 1 else (0, address)
    return sorted(labels)[number - 1] if 0 < number <= len(labels) else own, offset


def _checked(group: Group) -> Group:
    programs = [member for member in group.members if member.image.is_program]
    if len(programs) > 1:
        first, second, *_ = (program.label for program in programs)
        raise InputError(f"{first} and {second} are both programs; name one at a time with its libraries")
    if programs and programs[0].image.fixed_address and len(group.members) > 1:
        raise InputError(
            f"{programs[0].label} is not position-independent, so its calls into a library cannot be followed; "
            "give it and the libraries a command each"
        )
    if len(group.members) > _MOST_FILES:
        raise InputError(f"{len(group.members)} files call each other, and the limit is {_MOST_FILES}")
    return group


def _bound(slot: Relocation, to: scope.Bound, base: int) -> Relocation:
    address = base + to.definition.address
    if to.definition.is_ifunc:
        return replace(slot, kind="ifunc", target=address)
    return replace(slot, kind="symbol", target=address + to.addend)


def _moved(image: Image, base: int) -> Image:
    def slot(old: Relocation) -> Relocation:
        variable = old.thread_local
        variable = variable and replace(variable, addend=variable.addend - (base >> _THREAD_BITS))
        return replace(old, target=None if old.target is None else base + old.target, thread_local=variable)

    if not base:
        return image
    headers = image.headers.moved(base)
    return replace(
        image,
        entry=image.entry and base + image.entry,
        segments=tuple(replace(x, start=base + x.start, end=base + x.end) for x in image.segments),
        symbols=tuple(replace(symbol, address=base + symbol.address) for symbol in image.symbols),
        relocations={base + at: slot(old) for at, old in image.relocations.items()},
        code_ranges=[(base + start, base + end) for start, end in image.code_ranges],
        initializers=tuple(base + at for at in image.initializers),
        frames=FrameTable(headers),
        headers=headers,
        relocated_ranges=[(base + start, base + end) for start, end in image.relocated_ranges],
        unprotected=[base + at for at in image.unprotected],
    )
