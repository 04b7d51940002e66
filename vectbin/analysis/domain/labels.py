"""Taint labels: the inputs of one function that a value depends on.

A function is analysed once, with a label for each input, and each caller substitutes its own labels. A set of
labels is an int with two bits a label: the even bit for a flow of data, the odd bit for a flow through an address
or a branch. Both make a value secret; only inference tells them apart.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple

from vectbin.analysis.domain.roots import NUMBER, Kind, Root

FEW_VALUES = 64
"""Once comparisons have confined an input to so few, compilers test it by any means."""
ANY, OPENED, NO_FILE = -1, -2, -3
"""Where a label has no descriptor's number: one that is not known, one that the file's code opened, and none."""
MAX_LABELS = 6000
_DIRECT = int("01" * MAX_LABELS, 2)


class OverBudget(Exception):
    """The function is too large or too tangled to analyse."""


SourceKind = Literal[
    "register",  # location `start` on entry
    "field",  # the bytes `start:stop` of `root` on entry, read at a fixed offset
    "span",  # some of those bytes, read at a variable offset
    "reach",  # all of `root`, and all that it points to
    "clobber",  # whatever stores of unknown extent may have put in those bytes
    "unknown",  # memory that the analysis cannot identify
    "stream",  # bytes read from a file descriptor, or made by an import
]


class Source(NamedTuple):
    kind: SourceKind
    root: Root = NUMBER
    start: int = 0
    stop: int = 0

    @staticmethod
    def pointer_to(root: Root) -> "Source":
        """The register or field that held the address of an input."""
        return (
            Source("field", root.parent, root.key, root.key + 8) if root.parent else Source("register", start=root.key)
        )

    @property
    def pointees(self) -> tuple[Root, ...]:
        """What a field points to, if it is wide enough."""
        return (self.root.pointee(self.start)[0],) if self.stop - self.start == 8 else ()


ANY_INPUT = Source("stream", start=ANY)
UNIDENTIFIED = Source("unknown")
"""Memory that the analysis cannot identify, which may hold any secret."""


def indirect(labels: int) -> int:
    direct = labels & _DIRECT
    return labels ^ direct | direct << 1


def direct(labels: int) -> int:
    return labels & _DIRECT


def either(labels: int) -> int:
    """The even bit of every label that is present in either way."""
    return (labels | labels >> 1) & _DIRECT


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def positions(labels: int) -> Iterator[int]:
    """The position of each bit. Half of it is the label's number."""
    while labels:
        position = labels.bit_length() - 1
        yield position
        labels ^= 1 << position


@dataclass
class InputUses:
    """What a function and its callees use their inputs for."""

    control: int = 0
    checked: int = 0
    """What decides whether it throws or panics."""
    index: int = 0
    table_index: int = 0
    """Indices into tables in the file."""
    output: int = 0
    late: int = 0
    """Inputs that are read after a store through another pointer, which may lead to the same bytes."""
    pointers: dict[Root, bool] = field(default_factory=dict)
    """Inputs that are dereferenced: True if alone, False if only as one term of a sum."""
    sums: set[frozenset[Root]] = field(default_factory=set)
    """Inputs that make an address together, so that one of them is a pointer."""
    added: set[frozenset[Root]] = field(default_factory=set)
    """Pairs of inputs that are added to each other, so that they are not both pointers."""
    lengths: int = 0
    """The size of a block, or the start or bound of a counter that walks memory."""
    wide_lengths: int = 0
    """Those among them that give it more than `FEW_VALUES`."""
    counts: int = 0
    """The start or bound, taken whole, of a counter of any kind."""
    stepped: int = 0
    """The may-clobber labels of the locals that are updated from themselves."""
    computed: int = 0
    """All that is used otherwise than by being moved, offset or compared."""
    altered: int = 0
    """Those among them that are more than part of an address."""
    mixed: int = 0
    """Those among them that go through more than sums, shifts and masks."""
    against: dict[int, int] = field(default_factory=dict)
    """For each label that is compared whole, the labels of the other sides."""
    results: int = 0
    """What is returned or stored in an array. Unlike the rest, it leaves out the callees'."""
    copied: int = 0
    """What a block copy of unknown length puts on the stack, where it may fill a structure."""
    returns_a_value: bool = False
    result_registers: set[int] = field(default_factory=set)
    """The general ones that may hold its result, even if that is a callee's."""

    def measure(self, labels: int, span: int) -> None:
        """Note a length, given how far its values lie apart."""
        self.lengths |= labels
        self.wide_lengths |= labels if span > FEW_VALUES else 0

    def compare(self, labels: int, other: int) -> None:
        for position in positions(direct(labels) & ~self.computed):
            self.against[1 << position] = self.against.get(1 << position, 0) | other

    def add_up(self, left: set[Root], right: set[Root]) -> None:
        pairs = ((a, b) for a in left - right for b in right - left if a.kind is b.kind is Kind.INPUT)
        self.added.update(map(frozenset, pairs))

    def settle(self, settled: Callable[[int], int]) -> None:
        """Replace the may-clobber labels by what they were found to mean. Only flows of data count from here on."""
        for use in (
            "control",
            "checked",
            "index",
            "table_index",
            "output",
            "lengths",
            "wide_lengths",
            "counts",
            "computed",
            "altered",
            "mixed",
        ):
            setattr(self, use, direct(settled(getattr(self, use))))
        compared = ((bit, settled(other)) for bit, other in self.against.items() if settled(bit) == bit)
        self.against = {bit: other for bit, other in compared if not bit & self.computed}
        self.results = settled(self.results)
        self.late |= settled(self.late)

    def is_pointer(self, values: tuple[Root, ...]) -> bool:
        return any(self.pointers.get(root) or root.kind not in (Kind.NUMBER, Kind.INPUT) for root in values)

    def is_spill(self, label: int, held: int, stored: int, values: tuple[Root, ...]) -> bool:
        """Whether a local serves only as a pointer, a count or a mode.

        `held` has the labels of what was put there, and `stored` those of what may have run into it.
        """
        if any(root in self.pointers for root in values) or label & (self.lengths | self.counts):
            return True
        if label & self.stepped and not held:  # it counts from a constant, as an index into round constants does
            return True
        is_from_lengths = held and not held & ~self.lengths and not label & self.table_index
        if stored & self.copied and label & self.control and set(values) == {NUMBER} and not is_from_lengths:
            return False  # a field's default looks just like a spilled mode
        return bool(is_from_lengths) or not label & (self.computed | self.index | self.output)

    def is_bookkeeping(self, label: int, values: tuple[Root, ...]) -> bool:
        """Whether a field serves only as a pointer, a count or a mode. `values` is what it may point to.

        A length may also reach the output, as a hash's does.
        """
        if self.is_pointer(values) or label & self.lengths:
            return True
        steers = label & self.control or any(root in self.pointers for root in values)
        return bool(steers) and not label & (self.output | self.table_index)


class Labels:
    """The labels of one function."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._bits: dict[Source, int] = {}
        self._clobbers: dict[int, tuple[int, tuple[Root, ...]]] = {}
        self._meanings: dict[int, int] = {}
        self._expanded: dict[int, int] = {}
        self._provisional = 0
        self.slots: dict[Source, int] = {}
        """The locals that may be spill slots, with the labels of what the function put there."""
        self.of_slots = 0
        """Their may-clobber labels."""

    def of(self, source: Source) -> int:
        bit = self._bits.get(source)
        if bit is None:
            if len(self.sources) == MAX_LABELS:
                raise OverBudget
            bit = self._bits[source] = 1 << 2 * len(self.sources)
            self.sources.append(source)
        return bit

    def extended(self, source: Source) -> int:
        """As `of`, for a shallow copy, whose original must stay as it is."""
        self.sources, self._bits = self.sources.copy(), self._bits.copy()
        return self.of(source)

    def existing(self, source: Source) -> int:
        return self._bits.get(source, 0)

    def source(self, bit: int) -> Source:
        """What an even bit stands for."""
        return self.sources[bit.bit_length() // 2]

    def items(self) -> Iterator[tuple[int, Source]]:
        """Each label's even bit and source."""
        return ((1 << 2 * number, source) for number, source in enumerate(self.sources))

    def among(self, labels: int) -> Iterator[tuple[int, Source]]:
        """The same for each bit of a set."""
        return ((1 << position, self.sources[position // 2]) for position in positions(labels))

    def where(self, fits: Callable[[Source], object]) -> int:
        return sum(bit for bit, source in self.items() if fits(source))

    def sole(self, labels: int) -> Source | None:
        """The source of a value that has its data from only one."""
        return self.source(direct(labels)) if direct(labels).bit_count() == 1 else None

    @property
    def unidentified(self) -> int:
        return self.existing(UNIDENTIFIED)

    def may_clobber(self, source: Source, stored: int, values: tuple[Root, ...]) -> int:
        """A label for a field that a store of unknown extent may or may not have hit; `settle` decides."""
        bit = self.of(source)
        before, roots = self._clobbers.get(bit, (0, ()))
        self._clobbers[bit] = (before | stored, tuple({*roots, *values}))
        self._provisional |= 3 * bit
        self.of_slots |= bit if source in self.slots else 0
        return bit

    def mark_slot(self, source: Source, held: int) -> None:
        self.slots[source] = self.slots.get(source, 0) | direct(held) & ~self._provisional

    def settle(self, uses: InputUses, defaults: Container[Source]) -> list[tuple[Source, int]]:
        """Take the stores to have missed each field that is bookkeeping. Returns those fields and what missed them.

        The `defaults` are fields that held zero, which no compiler spills.
        """
        self._meanings = dict.fromkeys(self._clobbers, 0)
        self._expanded.clear()
        missed = set(self._clobbers)

        def is_missed(bit: int) -> bool:
            source, values = self.source(bit), self._clobbers[bit][1]
            if source in self.slots:
                return uses.is_spill(bit, self.slots[source], self._clobbers[bit][0], values)
            # The uses of the same bytes as they were on entry also tell what the field is for.
            label = bit | self.existing(source._replace(kind="field"))
            # A mode is only compared whole. What is taken apart and neither counts nor locates anything is data.
            is_data = bit & uses.computed and not label & (uses.lengths | uses.counts | uses.index)
            return source not in defaults and uses.is_bookkeeping(0 if is_data else label, values)

        while hit := {bit for bit in missed if not is_missed(bit)}:
            missed -= hit
            for bit in hit:
                stored = self._meanings[bit] = self._clobbers[bit][0]
                uses.output |= stored if bit & uses.output else 0
                uses.table_index |= stored if bit & uses.table_index else 0
        return [(self.source(bit), self.settled(self._clobbers[bit][0])) for bit in sorted(missed)]

    def replace(self, sources: Iterable[Source], meaning: int) -> None:
        """From now on, `settled` gives `meaning` in place of these inputs."""
        for bit in (bit for bit in map(self.existing, sources) if bit != meaning):
            self._meanings[bit] = meaning
            self._provisional |= 3 * bit
        self._expanded.clear()

    def settled(self, labels: int) -> int:
        """The same labels with each may-clobber or replaced one put as what it was found to mean."""
        clobbers = labels & self._provisional
        if clobbers not in self._expanded:
            found, done = clobbers, 0
            while pending := found & self._provisional & ~done:
                done |= pending
                for position in positions(pending):
                    meaning = self._meanings.get(1 << (position & ~1), 0)
                    found |= indirect(meaning) if position & 1 else meaning
            self._expanded[clobbers] = found
        return (labels | self._expanded[clobbers]) & ~self._provisional
