"""Answer some sums: from constant tables, from tables in place, or from the one behind a test and else the other."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from vectbin.codegen import operands
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.costs import bytewise as costs
from vectbin.passes.memory.vectorize import choices, xor_forms
from vectbin.passes.memory.vectorize.batch import Method, SumBatch
from vectbin.passes.memory.vectorize.builder import TreeBuilder, Vector
from vectbin.passes.memory.vectorize.bytewise import fetch
from vectbin.passes.memory.vectorize.bytewise.forms import as_dwords
from vectbin.passes.memory.vectorize.bytewise.layouts import Table
from vectbin.passes.memory.vectorize.bytewise.packing import Packing, Terms, places_for
from vectbin.passes.memory.vectorize.bytewise.planes import with_aes
from vectbin.passes.memory.vectorize.bytewise.rounds import find_round
from vectbin.passes.memory.vectorize.bytewise.rows import MAX_STRIDE, VECTOR, RowTable
from vectbin.passes.memory.vectorize.candidates import Candidate, hosts_of
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import Form
from vectbin.support.grouping import grouped


class ByteBatch(SumBatch):
    def __init__(self, step: TreeStep, sums: Sequence[XorSum]) -> None:
        super().__init__(step, sums)
        self._used = {x: used for each in self.sums for x, used in zip(each.members, each.used, strict=True)}
        self._may_branch = not step.live & registers.FLAGS
        self._constant = [x for x in self._used if x.candidate.lookup.is_constant]
        live = [x for x in self._used if not x.candidate.lookup.is_constant]
        self._hosts = hosts_of(x.candidate for x in live)
        hopeful = [
            x for x in live if (x.candidate.copied_from is not None or x.candidate.expected) and self._may_branch
        ]
        self._guessed = hopeful if self._copy_pays(hopeful) else []
        self._in_place = [x for x in live if x not in self._guessed]
        is_alike = self._may_branch and len(self._used) in (len(self._constant), len(self._guessed))
        self._round = find_round(self.sums) if is_alike else None
        self._positions = self._round.positions if self._round else {x: at for at, x in enumerate(self._used)}
        self.indices, self.cares = as_dwords({at: element.index for element, at in self._positions.items()})

    @staticmethod
    def takes(candidate: Candidate, masks: bool) -> bool:
        """`masks` is whether a load may have a secret mask, which AVX2 has only for whole dwords."""
        lookup = candidate.lookup
        is_readable = not candidate.is_unproven or (masks and lookup.size >= 4)
        fits = lookup.is_constant or (candidate.stride <= MAX_STRIDE and is_readable)
        return fits and operands.general_stand_in(lookup.operation) is not None

    @staticmethod
    def lanes_for(each: XorSum) -> int:
        return len(each.members)

    @property
    def is_round(self) -> bool:
        return self._round is not None

    def methods(self) -> Iterator[tuple[Element, Method]]:
        elements = {at: element for element, at in self._positions.items()}
        for copied in (self._constant, self._guessed):
            methods = self._copies(copied, self._may_branch).methods(self._may_use_gfni(copied))
            yield from ((elements[at], method) for at, method in methods)
        for alike in self._by_host(self._in_place).values():
            yield from ((element, fetch.by_blends(len(alike), False)) for element in alike)

    def run(self, supply: Supply, index: Vector) -> None:
        code, totals = supply.code, {each: Form() for each in self.sums}
        found = [self._if_guessed(code, index)] if self._guessed else []
        if self._constant and (self._round or self._may_use_gfni(self._constant)):
            packing = self._packing(self._constant)
            found.append(packing.sums(self._packed_copies(code, index, self._constant, packing)))
        elif others := self._constant + self._in_place:
            values = self._copies(self._constant, self._may_branch).fetch(code, index)
            terms = self._terms(values | self._from_tables(code, index, self._in_place))
            if any(own[1:] for own in terms.values()):
                packing = self._packing(others)
                found.append(packing.sums(packing.pack(code, terms)))
            else:
                found.append({each: own[0] for each, own in terms.items()})
        for each, form in (item for sums in found for item in sums.items()):
            totals[each] = xor_forms.xor(totals[each], form)
        self.answer(supply, totals)

    def _if_guessed(self, code: TreeBuilder, index: Vector) -> dict[XorSum, Form]:
        """The usual arm comes second, since the results take their registers throughout that one."""
        packing, (wrong, right) = self._packing(self._guessed), (code.label(), code.label())
        choices.unless_guessed(code, self._guessed, wrong)
        code.put("jmp", right)
        code.place(wrong)
        return packing.sums(
            code.arms(
                lambda: packing.pack(code, self._terms(self._from_tables(code, index, self._guessed))),
                right,
                lambda: self._packed_copies(code, index, self._guessed, packing),
            )
        )

    def _packed_copies(
        self, code: TreeBuilder, index: Vector, elements: list[Element], packing: Packing
    ) -> list[Vector]:
        def by_planes() -> list[Vector]:
            return packing.pack(code, self._terms(self._copies(elements, not self._round).fetch(code, index)))

        def by_gfni() -> list[Vector]:
            return packing.pack(code, self._terms(self._copies(elements, True).fetch_by_gfni(code, index)))

        if self._round:
            return [with_aes(code, self._round.box.whole, index, by_planes)]
        if not self._may_use_gfni(elements):
            return by_planes()
        choices.if_gfni(code, present := code.label())
        return code.arms(by_planes, present, by_gfni)

    def _may_use_gfni(self, elements: Sequence[Element]) -> bool:
        """Both arms must pack their results, which is a loss unless there are sums to make or a guess has arms too."""
        is_packed = elements is self._guessed or (not self._in_place and len(self.sums) < len(self._used))
        return is_packed and not self._round and self._copies(elements, self._may_branch).gains_by_gfni

    def _copies(self, elements: Sequence[Element], has_boxes: bool) -> fetch.Copies:
        return fetch.Copies({self._positions[element]: self._table(element) for element in elements}, has_boxes)

    def _from_tables(self, code: TreeBuilder, index: Vector, elements: Sequence[Element]) -> dict[int, Form]:
        tables = []
        for host, alike in self._by_host(elements).items():
            base, start = host.base_at(self.step.position), host.lookup.reach.start.constant
            assert base is not None
            is_aligned = base.in_file and base.constant % VECTOR == 0
            table = RowTable(base.address, host.stride, _swept_bytes(host, alike), host.is_unproven, is_aligned)
            lookups = {self._positions[element]: element.candidate.lookup for element in alike}
            tables.append(
                (table, {at: fetch.Piece(x.reach.start.constant - start, x.size) for at, x in lookups.items()})
            )
        return fetch.in_place(code, index, tables)

    def _terms(self, values: Mapping[int, Form]) -> Terms:
        """Each is zero in the bytes that nothing needs."""

        def term(element: Element, left: int) -> Form:
            form = xor_forms.masked(values[self._positions[element]], _whole_bytes(self._used[element]))
            return xor_forms.rotated(form, left) if left else form

        pairs = ((each, zip(each.members, each.rotations, strict=True)) for each in self.sums)
        return {
            each: own
            for each, members in pairs
            if (own := [term(*x) for x in members if self._positions[x[0]] in values])
        }

    def _packing(self, elements: Collection[Element]) -> Packing:
        if self._round:
            return Packing(self._round.places, may_repeat=False)
        terms = self._terms({self._positions[x]: xor_forms.masked(x.form, x.candidate.ones) for x in elements})
        ones = {each: xor_forms.ones(xor_forms.xor(*own)) for each, own in terms.items()}
        return Packing(places_for({each: [n for n in range(8) if bits >> 8 * n & 0xFF] for each, bits in ones.items()}))

    def _table(self, element: Element) -> Table:
        """A byte that is used at all is kept whole, so that equal planes stay equal."""
        planes, used = element.candidate.planes, self._used[element]
        return Table(planes, tuple(x if used >> 8 * n & 0xFF else bytes(len(x)) for n, x in enumerate(planes)))

    def _by_host(self, elements: Sequence[Element]) -> Mapping[Candidate, list[Element]]:
        def host_of(element: Element) -> Candidate:
            host = self._hosts[element.candidate]
            return element.candidate if host.is_unproven and element.width < 32 else host

        return grouped(elements, host_of)

    def _copy_pays(self, elements: Sequence[Element]) -> bool:
        hosts = self._by_host(elements).items()
        in_place = sum(costs.rows(_swept_bytes(host, alike), host.lookup.size, len(alike)) for host, alike in hosts)
        return fetch.Copies(dict(enumerate(map(self._table, elements))), has_boxes=True).cost < in_place


def _swept_bytes(host: Candidate, elements: Sequence[Element]) -> int:
    return min(host.lines * LINE, host.stride << max(element.candidate.bits for element in elements))


def _whole_bytes(bits: int) -> int:
    return sum(0xFF << at for at in range(0, 64, 8) if bits >> at & 0xFF)
