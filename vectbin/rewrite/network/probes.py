"""The lookups that a network can take: a field of a register, into a table that can be read without a mask."""

from dataclasses import dataclass
from functools import cache, cached_property

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.extents import LINE, Evidence
from vectbin.program import registers
from vectbin.rewrite import batches
from vectbin.rewrite.bases import Base
from vectbin.rewrite.block import Workbench
from vectbin.rewrite.lookup import BitField, Lookup
from vectbin.rewrite.network import forms
from vectbin.rewrite.stub import Refusal

MAX_BITS = 8
_MAX_LINES = 32
_COMBINING = (Mnemonic.XOR, Mnemonic.OR)


@dataclass(eq=False)
class Probe:
    bench: Workbench
    lookup: Lookup
    field: BitField
    location: int
    """The register that the field is cut from."""
    stride: int
    count: int
    """The field is less than this."""

    @property
    def bits(self) -> int:
        return (self.count - 1).bit_length()

    @property
    def dwords(self) -> int:
        return -(-self.lookup.size // 4)

    @property
    def lines(self) -> int:
        return -(-(self.lookup.reach.span + self.lookup.size) // LINE)

    @cached_property
    def planes(self) -> tuple[bytes, ...]:
        """Those of a constant table, with an entry for every value of the field's bits."""
        assert self.lookup.numbering is not None
        before = bytes(self.lookup.numbering.first)
        return tuple((before + plane).ljust(1 << self.bits, b"\0") for plane in self.lookup.planes)

    @cached_property
    def ones(self) -> int:
        """The bits that an element may have set."""
        if not self.lookup.is_constant:
            return (1 << 8 * self.lookup.size) - 1
        return sum(plane_ones(plane) << 8 * byte for byte, plane in enumerate(self.planes))

    @property
    def combines(self) -> bool:
        """Whether its instruction does nothing with an element of zero."""
        return self.lookup.operation.instruction.mnemonic in _COMBINING

    @property
    def target(self) -> registers.Field | None:
        """The register that it loads or combines into, if an element of zero is easy to give it."""
        instruction = self.lookup.operation.instruction
        if instruction.op0_kind != OpKind.REGISTER:
            return None
        plain = self.combines or instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX)
        return registers.fields(instruction.op0_register)[0] if plain else None

    def base_at(self, position: int) -> Base | None:
        """The start of a table that is swept in place, if a sweep there finds what the load would."""
        lookup = self.lookup
        first, last = sorted((position, lookup.position))
        if not self.bench.terms.is_untouched(first, last, lookup.reach.place):
            return None
        try:
            base = self.bench.base(lookup.reach, position)
        except Refusal:
            return None
        return base if base.is_direct else None

    def fits_at(self, position: int) -> bool:
        return self.lookup.is_constant or self.base_at(position) is not None


def probe(bench: Workbench, lookup: Lookup) -> Probe | None:
    numbering, reach, position = lookup.numbering, lookup.reach, lookup.position
    if numbering is None or reach.guard or reach.evidence is Evidence.UNPROVEN or lookup.size not in (1, 2, 4, 8):
        return None
    held = batches.sources(bench.terms, lookup, position, bench.live[position])
    usable = ((field, holder.location) for field, holder in held if not holder.in_memory and not field.bias)
    field, location = next(usable, (None, None))
    if field is None or location is None or not 0 < numbering.last < 1 << MAX_BITS:
        return None
    found = Probe(bench, lookup, field, location, numbering.factor, numbering.last + 1)
    if lookup.is_constant:
        return found
    regular = not numbering.first and found.stride >= lookup.size and found.stride.bit_count() == 1
    return found if regular and found.lines <= _MAX_LINES and found.fits_at(position) else None


@cache
def plane_ones(plane: bytes) -> int:
    return forms.union(set(plane))
