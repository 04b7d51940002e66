"""Give a secret address a public part and an extent, and say what may be read there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from math import gcd

from vectbin.analysis.bounds.address_split import Splitter, Sum
from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.objects import Object, Objects
from vectbin.analysis.bounds.ownership import Owner, Ownership
from vectbin.analysis.bounds.run_time.extent import Needs, RunTimeExtent, RunTimeExtents
from vectbin.analysis.bounds.run_time.growth import Growth
from vectbin.analysis.bounds.spills import spills
from vectbin.analysis.bounds.terms import AnalysisRuns, BlockTerms, Term
from vectbin.analysis.bounds.vector_lanes import StoredLanes
from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.declared import owned_extents
from vectbin.elf.headers import PAGE
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import EVERYTHING, RSP
from vectbin.ir.semantics import signed
from vectbin.ir.x86 import LINE
from vectbin.policy.limits import Limits
from vectbin.policy.model import Policy

MAX_BYTES = 1 << 20


class Readability(Enum):
    CONSTANT = auto()
    """Read-only bytes of the file that nothing can interpose, so they may be copied."""
    READABLE = auto()
    READABLE_BY_ARGUMENT = auto()
    """Readable if an argument's object reaches as far as the function's fixed accesses to it."""
    UNPROVEN = auto()


@dataclass(frozen=True)
class Reach:
    """The address is `start` plus one of `0, step, ..., span`."""

    start: Sum
    """Public terms only."""
    near: Root | None
    """A root that is added to `start`, and that some register must be found to hold."""
    span: int
    step: int
    index: tuple[Term, int, Range] | None
    """The one secret term that the address depends on, with its factor and its range."""
    place: Value
    """What is known of the start."""
    evidence: Readability
    guard: Guard | None
    kept: tuple[int, int] | None = None
    """If no register holds `near`: the offset from the stack pointer of a slot that does, and its own offset there."""
    is_placed: bool = True
    """Whether `place` is certain, rather than what the analysed calls suggest."""
    run_time: RunTimeExtent | None = None
    """If set, it takes the place of `start` and `span`."""
    growth: Growth | None = None
    """If set, a sweep covers only what this allows. There is then a guard."""

    @property
    def is_computed(self) -> bool:
        """Whether its span is known only at run time."""
        return bool(self.run_time or self.growth)


class Extents:
    """For the addresses in one function."""

    def __init__(self, views: AnalysisRuns, policy: Policy, limits: Limits) -> None:
        self.views = views
        self.declared, self.limits = dict(policy.tables), limits
        self._learned = policy.learned
        self.ownership = Ownership(views, owned_extents(policy, views.strict.function.address))
        self.objects = Objects(views)
        self.constants = views.strict.machine.memory.constants
        self.image = self.constants.image
        self.certain = Splitter(lambda term: term.value, strides=True)
        self.likely = Splitter(cache(self._as_expected), strides=False)
        self._lanes = StoredLanes(views.strict)
        self._plain = Splitter(lambda term: term.value, strides=False)
        self.run_time = RunTimeExtents(views, policy)
        self._terms: dict[Block, BlockTerms] = {}

    def _as_expected(self, term: Term) -> Value:
        is_open = term.table and term.secret and term.likely.number.span >= 256 and not term.likely.pointers
        known = self._lanes.range_at(term.table.address.value, term.width) if term.table and is_open else None
        return values.number(term.likely.labels, term.width, known) if known else term.likely

    def terms(self, block: Block) -> BlockTerms:
        """They are slow to make, and every pass and target looks at them."""
        if block not in self._terms:
            self._terms[block] = BlockTerms(block, self.views)
        return self._terms[block]

    def reaches(self, terms: BlockTerms, position: int, size: int) -> Iterator[Reach]:
        """Descriptions of a load's address, best first. The last needs no index. None if the address has no bound."""
        sure = self._reach(terms, position, size, self.certain, indexed=True)
        declared = self.declared.get(terms.block.operations[position].instruction.ip)
        if declared is not None and (sure is None or sure.span + size > declared):
            yield from self._sized(terms, position, size, declared)
            return
        if not (sure and sure.evidence is Readability.READABLE) and (table := self._of_locale(terms, position, size)):
            yield table
            return
        if sure is None or sure.span > PAGE:
            likely = self._reach(terms, position, size, self.likely, indexed=False)
            if sure is None and likely is None and (within := self._within_declared(terms, position, size)):
                likely = replace(within, guard=Guard.OBJECT)
            likely = likely or self.within_object(terms, position, size)
            likely = None if sure and likely and likely.guard is Guard.WRITERS else likely
            if likely and (sure is None or sure.span > 4 * likely.span):
                yield likely
                return
        if sure:
            yield sure
            yield self._reach(terms, position, size, self._plain, indexed=True) or sure
            yield self._reach(terms, position, size, self.certain, indexed=False) or sure

    def owned(self, terms: BlockTerms, position: int, size: int) -> tuple[Reach | None, Owner | None]:
        """A store's address, and why all that it can reach may be rewritten."""
        address = terms.addresses[position]
        self.certain.tighten(self.certain.split(address).secret)
        reach = self._reach(terms, position, size, self.certain, indexed=False)
        if reach and len(reach.place.parts) == 1 and roots.is_bounded(reach.place.parts[0][1]):
            root, offsets = reach.place.parts[0]
            stop = offsets.high + reach.span + size
            if owner := self.ownership.owner(terms.block.address, terms.states[position], root, offsets.low, stop):
                return reach, owner
        declared = self._within_declared(terms, position, size)
        return (declared, Owner.DECLARED) if declared else (reach, None)

    def stored_among(self, terms: BlockTerms, position: int, reach: Reach, size: int) -> range | None:
        """Offsets from the start of a store's reach, within which a store is sure to be real."""
        return range(reach.span + size)

    def is_writable(self, terms: BlockTerms, position: int, reach: Reach, size: int) -> bool:
        """Whether all of a reach is, given that a real store falls in it."""
        place = reach.place
        if not reach.is_placed or len(place.parts) != 1 or not roots.is_bounded(place.parts[0][1]):
            return False
        root, offsets = place.parts[0]
        low, high = offsets.low, offsets.high + reach.span + size
        is_own = root.in_file and root.kind is not Kind.BOUND
        if is_own and (root.key + low) // PAGE == (root.key + high - 1) // PAGE:
            return True
        is_own = is_own or (root.kind is Kind.BOUND and low >= 0 and high <= self._symbol_size(values.pointer(0, root)))
        if is_own and self.image.stays_writable(root.key + low, root.key + high):
            return True
        block, state = terms.block.address, terms.states[position]
        return bool(reach.guard and self.ownership.owner(block, state, root, low, high))

    def at_run_time(self, operation: Operation, size: int, needs: Needs) -> Reach | None:
        extent = self.run_time.of(operation, size, needs) if self.limits.run_time_lengths else None
        if extent is None:
            return None
        if needs != "masks" and not self._lasts(extent):
            return None
        anywhere = values.pointer(0, roots.UNKNOWN, roots.EVERYWHERE)
        evidence = Readability.UNPROVEN if needs == "masks" else Readability.READABLE
        return Reach(Sum({}), None, 0, extent.step, None, anywhere, evidence, Guard.LENGTH, run_time=extent)

    def _lasts(self, extent: RunTimeExtent) -> bool:
        """Whether what its witnesses showed still holds at the site.

        No call can protect an allocation whose address has not escaped, and a real access shows that none has freed it.
        """
        block, ownership = extent.moment.block, self.ownership
        if ownership.sure_blocks.are_quiet(self.run_time.witnesses.between(extent.witnesses, block)):
            return True
        owners = (x.root and ownership.local_owner(block, x.root) for x in extent.witnesses)
        return block not in ownership.decoys and all(owner is Owner.FUNCTION for owner in owners)

    def as_called(self, terms: BlockTerms, position: int, size: int) -> Reach | None:
        """The bytes of the file that a load can reach in the analysed calls, if those pass it no other table."""
        hull = _hull(terms.addresses[position].likely)
        if hull is None or hull[0].kind not in (Kind.IMAGE, Kind.FIXED):
            return None
        root, offsets = hull
        start = Sum({}, root.key + offsets.low, int(root.kind is Kind.IMAGE))
        place = values.pointer(0, root, Range(offsets.low, offsets.low, 0))
        evidence = self._evidence(terms, position, place, offsets.span + size, copyable=False)
        return Reach(start, None, offsets.span, 1, None, place, evidence, Guard.CALLS)

    def as_learned(self, terms: BlockTerms, position: int, size: int) -> Reach | None:
        """A table as large as a command's run showed. Another caller's may be smaller, or larger."""
        table = self._learned.bound(terms.block.operations[position].instruction.ip, "object", "range")
        reach = next(self._sized(terms, position, size, max(table, size)), None) if table else None
        return reach and replace(reach, guard=Guard.LEARNED)

    def origin(self, terms: BlockTerms, position: int) -> Value:
        """What is known of an address when its secret part is zero."""
        parts = self.certain.split(terms.addresses[position])
        return self._place(Sum(parts.public, parts.constant, parts.in_file), self.certain)

    def reads_declared(self, operation: Operation) -> bool:
        """Whether it is in a region, and on a decoy path too reads only bytes that the policy declares."""
        return False

    def kept_pointer(self, terms: BlockTerms, position: int, root: Root) -> tuple[int, int] | None:
        """For `Reach.kept`: a public slot of the stack that has a fixed offset from `root`."""
        state = terms.states[position]
        top = self.views.strict.machine.get(state, RSP).place
        if top is None:
            return None
        for cell in spills(self.views.strict, state):
            if (place := cell.value.place) and place[0] == root and terms.is_public_slot(top[0], cell.start, position):
                return cell.start - top[1], place[1]
        return None

    def _within_declared(self, terms: BlockTerms, position: int, size: int) -> Reach | None:
        """The part of an address's reach that is in the declared object around its element 0, or else 1."""
        parts, origin = self.certain.split(terms.addresses[position]), self.origin(terms, position).place
        if origin is None:
            return None
        root, zero = origin
        elements = (zero, zero + min(parts.secret.values(), key=abs, default=0))
        spans = self.ownership.declared_spans(root)
        around = next((span for at in elements for span in spans if span[0] <= at <= span[1] - size), None)
        if around is None:
            return None
        (low, high), secret = around, self.certain.reach(parts.secret)
        if secret.span < 1 << 63:  # a wider sum may wrap round to either side
            low, high = max(low, zero + secret.low), min(high, zero + secret.high + size)
        start = Sum(parts.public, parts.constant + low - zero, parts.in_file)
        if not _is_computable(start) or not size <= high - low <= MAX_BYTES:
            return None
        place = self._place(start, self.certain)
        return Reach(start, None, high - low - size, 1, None, place, Readability.UNPROVEN, Guard.DECLARED)

    def _reach(self, terms: BlockTerms, position: int, size: int, splitter: Splitter, indexed: bool) -> Reach | None:
        address, guarded = terms.addresses[position], splitter is self.likely
        parts = splitter.split(address)
        if splitter.reach(parts.secret).span > PAGE and not guarded:
            splitter.tighten(parts.secret)
        secret = splitter.reach(parts.secret)
        start, near = Sum(parts.public, parts.constant + secret.low, parts.in_file), None
        index = next(((term, factor, splitter.range_of(term)) for term, factor in parts.secret.items()), None)
        hull, kept = _hull(splitter.value_of(address)), None
        if secret.span < MAX_BYTES and _is_computable(start) and not (hull and hull[1].span < secret.span):
            place = self._place(start, splitter)
            index = index if len(parts.secret) == 1 and indexed else None
        elif hull and (
            hull[0].kind in (Kind.IMAGE, Kind.FIXED, Kind.THREAD)
            or (kept := None if hull[0].is_local else self.kept_pointer(terms, position, hull[0]))
            or terms.register_near(hull[0], position, EVERYTHING)
        ):
            (root, secret), index = hull, None
            place = values.pointer(0, root, Range(secret.low, secret.low, 0))
            if root.kind in (Kind.IMAGE, Kind.FIXED):
                start = Sum({}, root.key + secret.low, int(root.kind is Kind.IMAGE))
            else:
                start, near = Sum({}, secret.low), root
        else:
            return None
        is_placed = not (guarded and (start.terms or near))
        if not is_placed:
            evidence = Readability.UNPROVEN
        else:
            evidence = self._evidence(terms, position, place, secret.span + size, copyable=index is not None)
        return Reach(
            start,
            near,
            secret.span,
            1 if guarded else secret.step or size,
            index,
            place,
            evidence,
            Guard.CALLS if guarded else None,
            kept,
            is_placed,
        )

    def has_table(self, terms: BlockTerms, position: int) -> bool:
        """Whether an address is a public pointer plus a secret index, so that a size can bound it.

        In a walk along a secret row it is the other way round: the pointer is secret, and the index a public counter.
        """
        parts = self.likely.split(terms.addresses[position])
        start = Sum(parts.public, parts.constant, parts.in_file)
        moved = (
            not offsets.exact for term, by in parts.secret.items() if by == 1 for _, offsets in term.likely.pointers
        )
        is_index = all(by > 0 for by in parts.secret.values()) and not any(moved)
        return is_index and _is_computable(start) and bool(self._place(start, self.likely).pointers)

    def _sized(self, terms: BlockTerms, position: int, size: int, declared: int) -> Iterator[Reach]:
        """A table of the declared size that starts where the secret part is zero."""
        parts = self.likely.split(terms.addresses[position])
        start = Sum(parts.public, parts.constant, parts.in_file)
        place = self._place(start, self.likely)
        table = declared + _bias(terms.block.operations[position], start, place)
        if self.has_table(terms, position) and size <= table <= MAX_BYTES:
            evidence = Readability.UNPROVEN
            if is_placed := not start.terms or self._place(start, self.certain).parts == place.parts:
                evidence = self._evidence(terms, position, place, table, copyable=False)
            yield Reach(start, None, table - size, 1, None, place, evidence, Guard.DECLARED, is_placed=is_placed)

    def within_object(self, terms: BlockTerms, position: int, size: int) -> Reach | None:
        """The part of an address's reach that is in the object where it starts."""
        address = terms.addresses[position]
        parts = self.likely.split(address)
        public = Sum(parts.public, parts.constant, parts.in_file)
        origin, secret = self._place(public, self.likely), self.likely.reach(parts.secret)
        if self.image.fixed_address and origin.number.exact and not origin.pointers and origin.number.low > PAGE:
            origin = self.constants.address(origin.number.low)  # a bias has moved it out of its segment
        is_indexed = bool(origin.pointers) and _is_computable(public)
        if is_indexed and origin.pointers[0][0].is_local and not origin.place:
            is_indexed = origin.pointers[0][0] in dict(address.likely.parts)  # not if the block realigns the stack
        if not is_indexed:  # the pointer itself is secret
            origin, secret = address.likely, roots.EVERYWHERE
        if not origin.pointers or (origin.parts != origin.pointers and origin.parts[0][1][:2] != (0, 0)):
            return None
        pointers = origin.pointers
        if len(pointers) == len(named := address.likely.pointers) == 1:
            (root, offsets), name = pointers[0], named[0][0]
            if name.kind is root.kind and root.kind in (Kind.IMAGE, Kind.FIXED):
                apart = root.key - name.key  # a sum has lost the address that the code names
                pointers = ((name, roots.shifted(offsets, Range(apart, apart, 0))),)
        found = self.objects.around(terms, position, pointers, size)
        if found is None and len(pointers) == len(named) == 1 and pointers[0][0] == named[0][0]:
            filled = self.ownership.filled_below(terms.block.address, *named[0], size)
            found = Object(filled.start, filled.stop, Guard.FILLED) if filled else None
        if found is None:
            return None
        (root, offsets), is_indexed = pointers[0], is_indexed and len(pointers) == 1
        low, high, is_exact = found.start, found.stop, is_indexed and offsets.exact
        if is_exact and secret.span < 1 << 63:  # a wider sum may wrap round to either side
            low, high = max(low, offsets.low + secret.low), min(high, offsets.low + secret.high + size)
        step = 1
        certain = self.certain.split(address)
        if is_exact and Sum(certain.public, certain.constant, certain.in_file) == public:
            moves = self.certain.reach(certain.secret)
            step = gcd(size, moves.step)
            low += (offsets.low + moves.low - low) % step
        if not size <= high - low <= MAX_BYTES:
            return None
        place, near, is_placed = values.pointer(0, root, Range(low, low, 0)), None, True
        if root.kind in (Kind.IMAGE, Kind.FIXED):
            start = Sum({}, root.key + low, int(root.kind is Kind.IMAGE))
        elif root.is_local:
            start, near = Sum({}, low), root
            step = step if self.origin(terms, position).place == origin.place else 1
        elif is_exact:
            start = public + Sum({}, low - offsets.low)
            is_placed = self._place(start, self.certain).parts == place.parts
        else:
            return None
        evidence = self._evidence(terms, position, place, high - low, False) if is_placed else Readability.UNPROVEN
        span = (high - low - size) // step * step
        return Reach(start, near, span, step, None, place, evidence, found.guard, is_placed=is_placed)

    def _of_locale(self, terms: BlockTerms, position: int, size: int) -> Reach | None:
        """All of one of ctype.h's tables, if the public part of the address points into it."""
        if not any(root in roots.LOCALE_BYTES for root, _ in terms.addresses[position].value.parts):
            return None
        parts, origin = self.certain.split(terms.addresses[position]), self.origin(terms, position)
        if not roots.is_in_locale(origin.parts):
            return None
        root, offsets = origin.parts[0]
        table = roots.LOCALE_BYTES[root]
        start = Sum(parts.public, parts.constant + table.start - offsets.low, parts.in_file)
        if not _is_computable(start) or size > len(table):
            return None
        place = self._place(start, self.certain)
        return Reach(start, None, len(table) - size, 1, None, place, Readability.READABLE, Guard.LOCALE)

    def _symbol_size(self, place: Value) -> int:
        """The size of the data symbol that starts at an address, or 0."""
        if place.place is None or not place.place[0].in_file or not self.image.is_own(place.place[0].key):
            return 0
        address = place.place[0].key + place.place[1]
        return min(
            (s.size for s in self.image.symbols if s.address == address and s.size and not s.is_function), default=0
        )

    def _place(self, start: Sum, splitter: Splitter) -> Value:
        place = (
            self.constants.address(start.constant)
            if start.in_file
            else self.constants.immediate(start.constant % (1 << 64), 64)
        )
        for term, factor in start.terms.items():
            value = splitter.value_of(term)
            if term.width < 64 or factor != 1:
                reach = splitter.reach({term: factor})
                value = values.number(0, 64, intervals.make(reach.low, reach.high, reach.step, 64))
            place = values.apply("add", place, value)
        return place

    def _evidence(self, terms: BlockTerms, position: int, place: Value, size: int, copyable: bool) -> Readability:
        if len(place.parts) != 1 or not roots.is_bounded(place.parts[0][1]):
            return Readability.UNPROVEN
        root, offsets = place.parts[0]
        low, high = offsets.low, offsets.high + size + -size % LINE
        if root.kind in (Kind.IMAGE, Kind.FIXED) and copyable and offsets.exact:
            first, last = root.key + low, root.key + low + size
            if self.image.is_read_only(first, last) and not self.image.has_relocation(first, last):
                return Readability.CONSTANT
        if self.ownership.in_frame(terms.states[position], root, low, high - 8):  # up to the return address
            return Readability.READABLE
        return self.readable(terms.block.address, root, low, high) or Readability.UNPROVEN

    def readable(self, block: int, root: Root, low: int, high: int) -> Readability | None:
        """What shows that a block may read these bytes of the file, of a symbol or of an argument, if anything does."""
        if root.kind in (Kind.IMAGE, Kind.FIXED):
            segment = self.image.segment_at(root.key + low)
            return Readability.READABLE if segment and root.key + high <= segment.end + -segment.end % PAGE else None
        table = roots.LOCALE_BYTES.get(root) or self.constants.thread_data.bytes_of(root)
        if table and table.start <= low and high <= table.stop:
            return Readability.READABLE
        if root.kind is Kind.BOUND and low >= 0 and high <= self._symbol_size(values.pointer(0, root)):
            return Readability.READABLE
        if root.kind is Kind.INPUT and low >= 0 and high <= self.ownership.highest_access(block, root):
            return Readability.READABLE_BY_ARGUMENT
        return None


def _bias(operation: Operation, start: Sum, place: Value) -> int:
    """How far a table may lie above the place where its index is zero, as in `table[letter - 'a']`."""
    if any(root.is_local for root, _ in place.pointers):
        return 0
    offset = place.place[1] if place.place and not place.place[0].in_file else start.constant
    return max(-offset, -signed(operation.instruction.memory_displacement, 64), 0)


def _is_computable(start: Sum) -> bool:
    return start.in_file in (0, 1) and all(factor > 0 for factor in start.terms.values())


def _hull(address: Value) -> tuple[Root, Range] | None:
    """One root and the offsets from it that cover every alternative of an address."""
    if not address.parts or address.pointers != address.parts:
        return None
    root, reach = address.parts[0]
    for other, offsets in address.parts[1:]:
        if other.kind is not root.kind or root.kind not in (Kind.IMAGE, Kind.FIXED):
            return None
        apart = other.key - root.key
        reach = roots.spread(reach, Range(offsets.low + apart, offsets.high + apart, offsets.step))
    return (root, reach) if reach.span < MAX_BYTES and not root.is_many else None
