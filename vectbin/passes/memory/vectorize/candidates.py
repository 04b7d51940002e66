"""The lookups that a network can take: a field of a register, into a table whose extent needs no guard."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.ownership import Owner
from vectbin.codegen.reasons import Refusal
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory import batches
from vectbin.passes.memory.lookup import BitField, Lookup
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.table_speculation import constant_start

MAX_BITS = 8
MAX_LINES = 32
_COMBINING = (Mnemonic.XOR, Mnemonic.OR)


@dataclass(eq=False)
class Candidate:
    context: BlockContext
    lookup: Lookup
    field: BitField
    location: int
    """The register that the field is cut from."""
    stride: int
    bits: int
    """The low bits of the field, which are all that vary."""
    live: Mapping[int, int]
    """Before each instruction, by its address."""
    owner: Owner | None = None
    """If the table is readable only because it is owned."""
    expected: bytes = b""
    """What a writable table is guessed to hold."""

    @property
    def is_unproven(self) -> bool:
        return self.lookup.reach.evidence is Readability.UNPROVEN

    @property
    def pointer(self) -> Hashable:
        """The same for tables that are a constant apart."""
        reach = self.lookup.reach
        return frozenset(reach.start.terms.items()), reach.start.in_file, reach.near

    @cached_property
    def copied_from(self) -> int | None:
        """Where in the file a table behind a pointer probably is, if it may be copied from there."""
        return (
            None
            if self.lookup.is_constant
            else constant_start(self.context.extents, self.lookup.reach, self.lookup.size)
        )

    @property
    def guessed_pointer(self) -> int | None:
        return None if self.copied_from is None else self.copied_from - self.lookup.reach.start.constant

    @property
    def dwords(self) -> int:
        return -(-self.lookup.size // 4)

    @property
    def lines(self) -> int:
        return -(-self.lookup.extent // LINE)

    @cached_property
    def planes(self) -> tuple[bytes, ...]:
        """Those of a constant or guessed table, with an entry for every value of the field's bits."""
        lookup = self.lookup
        assert lookup.numbering is not None
        guess = self.expected if self.copied_from is None else lookup.image.read(self.copied_from, lookup.extent)
        planes = lookup.planes_of(guess) if guess else lookup.planes
        unreached = bytes(lookup.numbering.first % (1 << self.bits))
        return tuple((unreached + plane).ljust(1 << self.bits, b"\0") for plane in planes)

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
        return next(iter(registers.fields(instruction.op0_register)), None) if plain else None

    def base_at(self, position: int) -> TableBase | None:
        """The start of a table that is swept in place, if a sweep there finds what the load would."""
        lookup = self.lookup
        first, last = sorted((position, lookup.position))
        if not self.context.terms.is_untouched(first, last, lookup.reach.place):
            return None
        try:
            base = self.context.base(lookup.reach, position)
        except Refusal:
            return None
        return base if base.is_direct else None

    def fits_at(self, position: int) -> bool:
        if self.is_unproven and self.live[self.context.operations[position].address] & registers.FLAGS:
            return False
        return self.lookup.is_constant or self.base_at(position) is not None


def candidates_of(context: BlockContext, lookups: Sequence[Lookup], live: Mapping[int, int]) -> list[Candidate] | None:
    """None unless a network can take all of a block's lookups."""
    candidates = []
    for lookup in lookups:
        owner = _owner(context, lookup)
        known = lookup.with_evidence(Readability.READABLE) if owner else lookup
        if (found := candidate(context, known, live)) is None:
            return None
        candidates.append(replace(found, owner=owner))
    return candidates


def _owner(context: BlockContext, lookup: Lookup) -> Owner | None:
    reach, size = lookup.reach, lookup.extent
    if reach.evidence is not Readability.UNPROVEN or reach.guard:
        return None
    return context.owner(lookup.position, reach.place, size + -size % LINE, quick=True)


def candidate(context: BlockContext, lookup: Lookup, live: Mapping[int, int]) -> Candidate | None:
    numbering, reach, position = lookup.numbering, lookup.reach, lookup.position
    if numbering is None or reach.guard or lookup.size not in (1, 2, 4, 8):
        return None
    held = batches.sources(context.terms, lookup, position, context.live[position])
    usable = ((field, where.number) for field, where in held if where.is_register and not field.bias)
    field, location = next(usable, (None, None))
    bits = (numbering.first ^ numbering.last).bit_length()
    if field is None or location is None or not 0 < bits <= MAX_BITS:
        return None
    found = Candidate(context, lookup, field, location, numbering.factor, bits, live)
    if lookup.is_constant:
        return found
    regular = not numbering.first % (1 << bits) and found.stride >= lookup.size and found.stride.bit_count() == 1
    return found if regular and found.lines <= MAX_LINES and found.fits_at(position) else None


def hosts_of(candidates: Iterable[Candidate]) -> dict[Candidate, Candidate]:
    """For each, the lookup whose table is swept for it in place. Interleaved tables have one host."""
    hosts: dict[Candidate, Candidate] = {}
    for guest in sorted(dict.fromkeys(candidates), key=lambda each: each.lookup.reach.start.constant):
        hosts[guest] = next((host for host in hosts.values() if _covers(host, guest)), guest)
    return hosts


def _covers(host: Candidate, guest: Candidate) -> bool:
    skew = guest.lookup.reach.start.constant - host.lookup.reach.start.constant
    size, span = guest.lookup.size, guest.lookup.reach.span
    inside = skew % max(size, 4) == 0 and skew + size <= host.stride and skew + span + size <= host.lines * LINE
    return inside and (host.pointer, host.stride) == (guest.pointer, guest.stride)


@cache
def plane_ones(plane: bytes) -> int:
    return xor_forms.union(set(plane))
