"""How one iteration leads to the next, and which memory must be apart for several to run at once."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

from vectbin.elf.headers import PAGE
from vectbin.elf.image import Image
from vectbin.ir.registers import GENERAL, RSP
from vectbin.passes.memory.iterations.head import Head
from vectbin.passes.memory.iterations.path import Access, Condition, Path
from vectbin.passes.memory.iterations.terms import Address, Term, Unsuitable, parts_of
from vectbin.support.grouping import grouped

LANES = 8
MAX_SCALAR = 64
"""The size of the largest term that is computed for each iteration apart."""


class UnknownStride(Unsuitable):
    """A pointer moves by a term, which is public since the address is, and probably as far as it is used."""

    def __init__(self, term: Term, likely: int) -> None:
        self.term, self.likely = term, likely


class Area(NamedTuple):
    """The bytes that a batch touches from one base."""

    start: Address
    stride: int
    """How far it moves in an iteration."""
    window: int
    """The bytes of one iteration."""
    first_access: int
    """Its position among all accesses."""
    first_store: int | None
    last_access: int

    @property
    def size(self) -> int:
        return self.window + self.stride * (LANES - 1)


class Apart(NamedTuple):
    """Two areas that must not overlap."""

    written: Area
    other: Area

    @property
    def position(self) -> int:
        """That of the access from which on both are in use."""
        return max(self.written.first_access, self.other.first_access)

    @property
    def may_coincide(self) -> bool:
        """Whether they may be the very same, since each iteration reads its own bytes before it writes them."""
        written, other = self
        is_alike = written.stride == other.stride >= other.window
        return is_alike and other.first_store is None and other.last_access < (written.first_store or 0)


class Recurrence:
    def __init__(self, path: Path, image: Image, head: Head) -> None:
        """Raises Unsuitable."""
        self.path, self.terms, self._image, self._head = path, path.terms, image, head
        self._next = cache(self._in_next)
        self._top = self.terms.register(RSP)
        if path.get(RSP) is not self._top:
            raise Unsuitable
        self._private = self._top if head.has_private_frame else None
        tests = [test for test in path.conditions if test.left not in head.expected]
        self._keep_indices()
        variable = ((at, access) for at, access in enumerate(path.accesses) if not self.is_constant(access))
        by_base = grouped(variable, lambda pair: pair[1].address.base)
        strides = {base: self.stride(base) for base in by_base}  # first, since a guess at one changes the accesses
        self._areas = [self._area(base, strides[base], accesses) for base, accesses in by_base.items()]
        self._check_tested(tests)

    def is_constant(self, access: Access) -> bool:
        base, offset = access.address
        is_read = base is self.terms.file and access.kind != "store"
        return is_read and self._image.is_read_only(offset, offset + access.size)

    def has_shared_tables(self) -> bool:
        """Whether another thread or a signal handler could change one."""
        return not all(self.is_constant(x) or self._head.is_owned(x.address, x.size) for x in set(self.path.lookups))

    def is_readable(self, table: Access) -> bool:
        """Whether all of a table is: bytes are if no whole page fits between two that the program touches."""
        start, stop = table.address.offset, table.address.offset + table.size
        near = [x for x in set(self.path.accesses) if x.address.base is table.address.base and x != table]
        spans = [(x.address.offset, x.address.offset + x.size) for x in near]
        has_below = any(stop - PAGE <= first and last <= start for first, last in spans)
        return self.is_constant(table) or (has_below and any(stop <= x and last <= start + PAGE for x, last in spans))

    def later(self, term: Term, iterations: int) -> Term:
        """What a term comes to so many iterations on. Raises Unsuitable if that takes a lookup of an earlier one."""
        for _ in range(iterations):
            term = self._next(term)
        if term.size > MAX_SCALAR:
            raise Unsuitable
        return term

    def stride(self, base: Term) -> int:
        """Raises Unsuitable."""
        terms = self.terms
        rest, stride = terms.address(terms.summands(terms.apply("sub", self.later(base, 1), base)))
        rest = rest.args[0] if rest.kind in ("zero_extend", "sign_extend") else rest
        if rest.kind in ("register", "load") and not stride:
            used = [place.offset for x in self.path.accesses if x.address.base is base for place in x.places]
            raise UnknownStride(rest, max(used, default=0) + 1 - min(used, default=0))
        if rest.kind != "constant" or not 0 <= stride < 1 << 16:
            raise Unsuitable
        return stride

    def stores(self) -> list[tuple[Address, Term]]:
        """Those that another thread may be waiting for, in their order: all but those to the stack."""
        return [(x.address, x.data) for x in self.path.accesses if x.data and x.address.base is not self._top]

    def shared_reads(self) -> Iterator[tuple[list[Address], bool]]:
        """For each load, the bytes that others could have changed, and whether they could have seen a store by then."""
        written = set[Address]()
        for access in self.path.accesses:
            if access.address.base is self._private or self.is_constant(access):
                continue
            if access.data:
                written.update(access.places)
            elif access.kind == "load" and (places := [place for place in access.places if place not in written]):
                yield places, any(base is not self._top or offset >= self.path.lowest for base, offset in written)

    def apart(self) -> Iterator[Apart]:
        for first, second in combinations(self._areas, 2):
            if first.first_store is not None or second.first_store is not None:
                yield Apart(second, first) if first.first_store is None else Apart(first, second)

    def _keep_indices(self) -> None:
        """A register that an address needs, and that each iteration fetches anew, is expected to stay the same."""
        path, register = self.path, self.terms.register
        changed = {register(at) for at, term in path.registers.items() if term is not register(at)}
        bases = {x.address.base for x in path.accesses if x.address.base.size <= MAX_SCALAR}
        for used in sorted(changed.intersection(x for base in bases for x in parts_of(base)), key=lambda x: x.serial):
            if (term := path.registers[used.value]).size <= MAX_SCALAR and changed.isdisjoint(parts_of(term)):
                path.expect(term, used)
                path.registers[used.value] = used

    def _check_tested(self, branches: Iterable[Condition]) -> None:
        """A batch makes its tests first. Raises Unsuitable if that is too early for some load.

        One that moves may not be due yet. One that follows a store may be of a flag that answers it.
        """
        late = {place for places, is_late in self.shared_reads() if is_late for place in places}
        sides = (side for left, right, _ in self.path.conditions for side in (left, right))
        tested = self._loads([*sides, *(area.start.base for area in self._areas)])
        polled = self._loads(side for left, right, _ in branches for side in (left, right))
        if any(self.stride(x.address.base) for x in tested) or any(not late.isdisjoint(x.places) for x in polled):
            raise Unsuitable

    def _loads(self, terms: Iterable[Term]) -> Iterator[Access]:
        loads = (part for term in terms for part in parts_of(self.later(term, 0)) if part.kind == "load")
        return (Access(Address(load.args[0], load.value), load.width // 8, "load") for load in loads)

    def _in_next(self, term: Term) -> Term:
        if term.size > MAX_SCALAR or term.kind == "thread":
            raise Unsuitable
        if term.kind == "register":
            if term.value not in GENERAL:
                raise Unsuitable
            return self.path.registers.get(term.value, term)
        if term.kind == "load":
            address = Address(term.args[0], term.value)
            if address.base is self._top and address.offset < self.path.lowest:
                raise Unsuitable
            if stride := self.stride(address.base):
                return self.terms.load(address.moved(stride), term.width // 8)
            return self.path.read(address, term.width // 8)
        return self.terms.rebuilt(term, list(map(self._next, term.args))) if term.args else term

    def _area(self, base: Term, stride: int, accesses: list[tuple[int, Access]]) -> Area:
        spans = [(x.kind, x.address.offset, x.address.offset + x.size) for _, x in accesses]
        low, high = min(span[1] for span in spans), max(span[2] for span in spans)
        first_store = next((at for at, access in accesses if access.kind == "store"), None)
        tables, stores = ({span[1:] for span in spans if span[0] == kind} for kind in ("lookup", "store"))
        changes_table = any(start < last and first < stop for start, stop in tables for first, last in stores)
        if changes_table or (stride and (tables or (stores and high - low > stride))):
            raise Unsuitable
        # A word that is read twice may be the count of a sequence lock.
        loads = (x for _, x in accesses if x.kind == "load" and x.address not in self.path.memory)
        words = [x.address for x in loads if self.terms.load(x.address, x.size) not in self._head.expected]
        if high - low > 1 << 30 or (not stride and base is not self._top and len(set(words)) < len(words)):
            raise Unsuitable
        return Area(Address(base, low), stride, high - low, accesses[0][0], first_store, accesses[-1][0])
