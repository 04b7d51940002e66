"""Answer some sums: from constant tables, from tables in place, or from the one behind a test and else the other."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, cycle, islice

from vectbin.codegen import operands
from vectbin.codegen.constants import data
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.costs import bytewise as costs
from vectbin.passes.memory.vectorize import choices, xor_forms
from vectbin.passes.memory.vectorize.batch import BY_AES, Method, SumBatch
from vectbin.passes.memory.vectorize.builder import Deferred, TreeBuilder, Vector
from vectbin.passes.memory.vectorize.bytewise import layouts
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES, as_dwords, byte_in, joined, repeating
from vectbin.passes.memory.vectorize.bytewise.layouts import Table, TableLayout
from vectbin.passes.memory.vectorize.bytewise.packing import Packing, Terms, places_for
from vectbin.passes.memory.vectorize.bytewise.planes import Shuffler, with_aes
from vectbin.passes.memory.vectorize.bytewise.rounds import find_round
from vectbin.passes.memory.vectorize.bytewise.rows import BANKED_BYTES, MAX_STRIDE, VECTOR, Pick, RowSweeper, RowTable
from vectbin.passes.memory.vectorize.candidates import Candidate, hosts_of
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import Form
from vectbin.support.grouping import grouped

Values = dict[Element, Form]


class ByteBatch(SumBatch):
    def __init__(self, step: TreeStep, sums: Sequence[XorSum]) -> None:
        super().__init__(step, sums)
        self._used = {x: used for each in self.sums for x, used in zip(each.members, each.used, strict=True)}
        self._may_branch = not step.live & registers.FLAGS
        self._constant = [x for x in self._used if x.candidate.lookup.is_constant]
        live = [x for x in self._used if not x.candidate.lookup.is_constant]
        self._hosts = hosts_of(x.candidate for x in live)
        hopeful = [x for x in live if x.candidate.copied_from is not None and self._may_branch]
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

    def methods(self) -> Iterator[tuple[Element, Method]]:
        for elements in (self._constant, self._guessed):
            chosen = self._layouts(elements, self._may_branch)
            for element, layout in chosen.items():
                if layout.key.box:
                    strategy, words = "computed", BY_AES
                elif layout.is_computed:
                    strategy, words = "computed", "computed as an affine map in place of"
                else:
                    strategy, words = "shuffle", "byte shuffles over"
                yield element, Method(strategy, words, len(chosen), True)
            for alike in grouped((x for x in elements if x not in chosen), lambda x: x.candidate.planes).values():
                yield from ((element, Method("select", "blends over", len(alike), True)) for element in alike)
        for alike in self._by_host(self._in_place).values():
            yield from ((element, Method("select", "blends over", len(alike), False)) for element in alike)

    def run(self, supply: Supply, index: Vector) -> None:
        code, totals = supply.code, {each: Form() for each in self.sums}
        found = [self._if_guessed(code, index)] if self._guessed else []
        if self._round and self._constant:
            packing = self._packing(self._constant)
            found.append(packing.sums(self._packed_copies(code, index, self._constant, packing)))
        elif others := self._constant + self._in_place:
            values = self._from_copies(code, index, self._constant, self._may_branch)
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
            return packing.pack(code, self._terms(self._from_copies(code, index, elements, not self._round)))

        return [with_aes(code, self._round.box.whole, index, by_planes)] if self._round else by_planes()

    def _from_copies(self, code: TreeBuilder, index: Vector, elements: list[Element], has_boxes: bool) -> Values:
        chosen, sweeper = self._layouts(elements, has_boxes), RowSweeper(code, index)
        found = Shuffler(code).elements(index, {self._positions[x]: layout for x, layout in chosen.items()})
        by_copy = grouped((x for x in elements if x not in chosen), lambda x: x.candidate.planes)
        copies = {planes: b"".join(map(bytes, zip(*planes, strict=True))) for planes in sorted(by_copy)}
        padded = [copy + bytes(-len(copy) % LINE) for copy in copies.values()]
        start, tables = data(b"".join(padded)), {}
        for (planes, copy), at in zip(copies.items(), accumulate(map(len, padded), initial=0), strict=False):
            tables[RowTable(start + at, len(planes), len(copy), is_aligned=True)] = dict.fromkeys(by_copy[planes], 0)
        return {x: found[self._positions[x]] for x in chosen} | self._swept(sweeper, list(tables.items()))

    def _from_tables(self, code: TreeBuilder, index: Vector, elements: list[Element]) -> Values:
        tables = []
        for host, alike in self._by_host(elements).items():
            base, start = host.base_at(self.step.position), host.lookup.reach.start.constant
            assert base is not None
            is_aligned = base.in_file and base.constant % VECTOR == 0
            table = RowTable(base.address, host.stride, _swept_bytes(host), host.is_unproven, is_aligned)
            tables.append((table, {x: x.candidate.lookup.reach.start.constant - start for x in alike}))
        return self._swept(RowSweeper(code, index), sorted(tables, key=lambda pair: pair[0].address.number))

    def _swept(self, sweeper: RowSweeper, tables: Sequence[tuple[RowTable, Mapping[Element, int]]]) -> Values:
        """Each table has its elements, and how far into an entry they are."""
        values, banks = Values(), list[tuple[RowTable, list[Element]]]()
        for table, skews in tables:
            if not sweeper.can_bank(table) or table.is_unproven or [x.width for x in skews] != [32]:
                values |= self._by_rows(sweeper, table, skews)
            elif (
                banks
                and banks[-1][0].address + BANKED_BYTES * len(banks[-1][1]) == table.address
                and not banks[-1][1][3:]
            ):
                banks[-1][1].extend(skews)
            else:
                banks.append((table, list(skews)))
        for first, elements in banks:
            positions = [self._positions[element] for element in elements]
            vector = Deferred(partial(sweeper.bank, first, positions), {} if elements[1:] else repeating(1))
            values |= {x: xor_forms.dword(vector, lane) for lane, x in enumerate(elements, 4 - len(elements))}
        return values

    def _by_rows(self, sweeper: RowSweeper, table: RowTable, skews: Mapping[Element, int]) -> Values:
        wanted = [(x, byte) for x in sorted(skews, key=lambda x: -x.width) for byte in range(x.width // 8)]
        found: dict[tuple[Element, int], Form] = {}
        for some in (wanted[first : first + BYTES] for first in range(0, len(wanted), BYTES)):
            picks = list(islice(cycle(Pick(self._positions[x], skews[x] + byte) for x, byte in some), BYTES))
            twins = repeating(-(-len(some) // 4)) if BYTES % len(some) == 0 else {}
            vector = Deferred(partial(sweeper.sweep, table, picks), twins)
            found |= {each: byte_in(vector, position) for position, each in enumerate(some)}
        return {x: joined((byte, found[x, byte]) for byte in range(x.width // 8)) for x in skews}

    def _terms(self, values: Values) -> Terms:
        """Each is zero in the bytes that nothing needs."""

        def term(element: Element, left: int) -> Form:
            form = xor_forms.masked(values[element], _whole_bytes(self._used[element]))
            return xor_forms.rotated(form, left) if left else form

        pairs = ((each, zip(each.members, each.rotations, strict=True)) for each in self.sums)
        return {each: own for each, members in pairs if (own := [term(*x) for x in members if x[0] in values])}

    def _packing(self, elements: Collection[Element]) -> Packing:
        if self._round:
            return Packing(self._round.places, may_repeat=False)
        terms = self._terms({x: xor_forms.masked(x.form, x.candidate.ones) for x in elements})
        ones = {each: xor_forms.ones(xor_forms.xor(*own)) for each, own in terms.items()}
        return Packing(places_for({each: [n for n in range(8) if bits >> 8 * n & 0xFF] for each, bits in ones.items()}))

    def _layouts(self, elements: Sequence[Element], has_boxes: bool) -> dict[Element, TableLayout]:
        chosen, _ = layouts.choose(tables := tuple(map(self._table, elements)), has_boxes)
        return {element: chosen[table] for element, table in zip(elements, tables, strict=True) if table in chosen}

    def _table(self, element: Element) -> Table:
        """A byte that is used at all is kept whole, so that equal planes stay equal."""
        planes, used = element.candidate.planes, self._used[element]
        return Table(planes, tuple(x if used >> 8 * n & 0xFF else bytes(len(x)) for n, x in enumerate(planes)))

    def _by_host(self, elements: Sequence[Element]) -> Mapping[Candidate, list[Element]]:
        return grouped(elements, lambda element: self._hosts[element.candidate])

    def _copy_pays(self, elements: Sequence[Element]) -> bool:
        counts = Counter(self._hosts[element.candidate] for element in elements)
        in_place = sum(costs.rows(_swept_bytes(host), host.lookup.size, count) for host, count in counts.items())
        return layouts.choose(tuple(map(self._table, elements)), True)[1] < in_place


def _swept_bytes(host: Candidate) -> int:
    return min(host.lines * LINE, host.stride << host.bits)


def _whole_bytes(bits: int) -> int:
    return sum(0xFF << at for at in range(0, 64, 8) if bits >> at & 0xFF)
