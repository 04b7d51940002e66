"""XOR the elements of each sum together, into as few vectors as the bytes that matter will fit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count

from vectbin.passes.memory.vectorize import routing, xor_forms
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES, as_dwords, byte_in, byte_of, joined, repeating
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.xor_forms import Form

Terms = Mapping[XorSum, Sequence[Form]]
Places = Mapping[XorSum, Mapping[int, int]]
"""For some bytes of each sum, their positions in the vectors, counted on from one to the next."""

_SWAPS = {1: 0xB1, 2: 0x4E}
"""For `vpshufd`, by the distance between the lanes."""
_FOLDING = 3
"""What it costs to XOR two lanes of a vector, in layers."""


def places_for(wanted: Mapping[XorSum, Sequence[int]]) -> Places:
    """Whole elements come first, and so are aligned."""
    positions = count()
    order = sorted(wanted, key=lambda each: (8 * len(wanted[each]) < each.leader.width, -len(wanted[each])))
    return {each: {byte: next(positions) for byte in wanted[each]} for each in order}


class Packing:
    def __init__(self, places: Places, may_repeat: bool = True) -> None:
        self._places = places
        self._size = max((at + 1 for own in places.values() for at in own.values()), default=0)
        self._period = 4 if self._size > 8 or not may_repeat else 2 if self._size > 4 else 1
        """Lanes that are left over repeat the others."""

    def pack(self, code: VectorBuilder, terms: Terms) -> list[Vector]:
        if self._period == 4:
            parts = self._bytes(terms, slice(None))
            vectors = (
                {at - n: x for at, x in parts.items() if 0 <= at - n < BYTES} for n in range(0, self._size, BYTES)
            )
            return [routing.combine(code, *as_dwords(each)) for each in vectors]
        if not self._size:
            return []
        # The spare lanes may each sum a share of the terms first.
        options = {shares: self._shared(terms, shares) for shares in (1, 2, 4) if shares * self._period <= 4}
        shares = min(options, key=lambda n: _layers(options[n]) + _FOLDING * (n.bit_length() - 1))
        total = routing.combine(code, *as_dwords(options[shares]))
        for distance in (distance for distance in _SWAPS if self._period <= distance < shares * self._period):
            total = code.make("vpxord", 128, total, code.make("vpshufd", 128, total, _SWAPS[distance]))
        return [total]

    def sums(self, vectors: Sequence[Vector]) -> dict[XorSum, Form]:
        """As forms of what `pack` gave."""
        vectors = [Vector(vector.register, dict(repeating(self._period))) for vector in vectors]
        return {
            each: joined((byte, byte_in(vectors[at // BYTES], at % BYTES)) for byte, at in own.items())
            for each, own in self._places.items()
        }

    def _bytes(self, terms: Terms, share: slice) -> dict[int, Form]:
        totals = {each: xor_forms.xor(*terms[each][share]) for each in self._places}
        return {at: byte_of(totals[each], byte) for each, own in self._places.items() for byte, at in own.items()}

    def _shared(self, terms: Terms, shares: int) -> dict[int, Form]:
        copies = enumerate(range(0, BYTES, 4 * self._period))
        parts = ((start, self._bytes(terms, slice(number % shares, None, shares))) for number, start in copies)
        return {start + at: part for start, each in parts for at, part in each.items()}


def _layers(parts: Mapping[int, Form]) -> int:
    """How many shuffles it takes to bring these bytes together."""
    most = Counter[Vector]()
    for form in parts.values():
        most |= Counter(owner for (owner, _), _ in form if owner)
    return most.total()
