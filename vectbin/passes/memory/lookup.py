"""A load at a secret address, as a position in a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from vectbin.analysis.bounds.extents import Reach, Readability
from vectbin.analysis.bounds.terms import Term
from vectbin.elf.image import Image
from vectbin.ir.instruction import Operation

_ALL_BITS = 0xFFFF_FFFF
_MAX_CHAIN = 24


@dataclass(frozen=True)
class BitField:
    """`(rotate_right(dword, rotation) + bias) & mask`, where `dword` is the low or the high half of `word`."""

    word: Term
    high: bool
    rotation: int
    bias: int
    mask: int
    bare: bool
    """The dword is the field and nothing else, so it needs no mask."""


@dataclass(frozen=True)
class Numbering:
    """The offset in the table is `factor * (field - origin)`, for fields from `first` to `last`."""

    shift: int
    """How many low bits of the index term are dropped, being the same for all entries."""
    first: int
    last: int
    factor: int

    @property
    def origin(self) -> int:
        return self.first if self.factor > 0 else self.last

    @property
    def count(self) -> int:
        return self.last - self.first + 1


@dataclass(eq=False)
class Lookup:
    operation: Operation
    position: int
    size: int
    reach: Reach
    image: Image
    ends_early: bool = False
    """Whether the rest of a readable table's last line may not be read."""

    @cached_property
    def numbering(self) -> Numbering | None:
        """None if the offset can only be had from the instruction's own address."""
        if self.reach.index is None:
            return None
        _, factor, values = self.reach.index
        if self._is_biased:
            return Numbering(0, 0, values.span, factor)
        shift = max((values.step & -values.step).bit_length() - 1, 0)
        return Numbering(shift, values.low >> shift, values.high >> shift, factor << shift)

    @property
    def extent(self) -> int:
        return self.reach.span + self.size

    @property
    def start(self) -> int:
        """The address of a constant table."""
        root, offsets = self.reach.place.parts[0]
        return int(root.key + offsets.low)

    def with_evidence(self, evidence: Readability) -> "Lookup":
        return replace(self, reach=replace(self.reach, evidence=evidence))

    @property
    def is_constant(self) -> bool:
        return self.reach.evidence is Readability.CONSTANT

    @property
    def may_overrun(self) -> bool:
        """Whether a sweep may read the rest of its pages. A checker of the heap would object."""
        parts = self.reach.place.parts
        is_static = self.reach.is_placed and bool(parts) and all(root.in_file or root.is_local for root, _ in parts)
        return is_static and self.reach.evidence is not Readability.UNPROVEN

    @property
    def is_dword_aligned(self) -> bool:
        """Whether every element starts a whole number of dwords from where its sweep starts."""
        stride = self.numbering.factor if self.numbering else 0
        return (stride | self.reach.step) % 4 == 0 and self.reach.evidence is not Readability.UNPROVEN

    @cached_property
    def planes(self) -> tuple[bytes, ...]:
        """For each byte of the element, its value in every entry of a constant table."""
        return self.planes_of(self.image.read(self.start, self.extent))

    def planes_of(self, data: bytes) -> tuple[bytes, ...]:
        """The same, for any table of this shape."""
        assert self.numbering is not None
        stride, direction = abs(self.numbering.factor), 1 if self.numbering.factor > 0 else -1
        return tuple(data[byte::stride][: self.numbering.count][::direction] for byte in range(self.size))

    def fields(self) -> Iterator[BitField]:
        """Ways to compute the field, from the index itself back to the word that it was cut from."""
        if self.reach.index is None or self.numbering is None:
            return
        term, _, values = self.reach.index
        if self._is_biased:
            yield BitField(term, False, 0, -values.low, (1 << values.span.bit_length()) - 1, bare=False)
            return
        shift = self.numbering.shift
        sources = {bit - shift: bit for bit in range(shift, values.high.bit_length()) if values.ones >> bit & 1}
        for _ in range(_MAX_CHAIN):
            rotations = {(source - bit) % 32 for bit, source in sources.items()}
            halves = {source // 32 for source in sources.values()}
            if len(rotations) == 1 and halves in ({0}, {1}):
                mask, rotation = sum(1 << bit for bit in sources), rotations.pop()
                bare = term.width >= 32 and halves == {0} and not rotation
                bare = bare and not term.value.number.ones & _ALL_BITS & ~mask
                yield BitField(term, halves == {1}, rotation, 0, mask, bare)
            steps = {bit: _source_of(term, source) for bit, source in sources.items()}
            parents = {step[0] if step else None for step in steps.values()}
            parent = parents.pop() if len(parents) == 1 else None
            if parent is None:
                return
            term, sources = parent, {bit: step[1] for bit, step in steps.items() if step}

    @property
    def _is_biased(self) -> bool:
        assert self.reach.index is not None
        values = self.reach.index[2]
        return values.low < 0 or values.high > _ALL_BITS or values.exact


def _source_of(term: Term, bit: int) -> tuple[Term, int] | None:
    """The bit of another term that this bit is a copy of."""
    if not term.args:
        return None
    first, other = term.args[0], term.args[-1].value.number
    match term.op:
        case "truncate" | "zero_extend" | "sign_extend" | "insert":
            source = bit
        case "and" if other.exact and other.ones >> bit & 1:
            source = bit
        case "shl" | "shr" | "sar" if other.exact:
            source = bit - other.low if term.op == "shl" else bit + other.low
        case "or":  # a rotation or a byte swap: one side of it is zero here
            set_in = [arg for arg in term.args if arg.value.number.ones >> bit & 1]
            return _source_of(set_in[0], bit) or (set_in[0], bit) if len(set_in) == 1 else None
        case _:
            return None
    return (first, source) if 0 <= source < first.width else None
