"""Answer some sums with one vector of indices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vectbin.analysis.extents import LINE
from vectbin.rewrite.network import forms, layouts, routing
from vectbin.rewrite.network.code import Vector
from vectbin.rewrite.network.fetch import Fetcher
from vectbin.rewrite.network.forms import DWORD, Form
from vectbin.rewrite.network.sums import Sum
from vectbin.rewrite.network.supply import Supply
from vectbin.rewrite.network.words import Element, Step

_MAX_LAYERS = 4
_MAX_WAITING = 4
"""Results of sweeps that may each keep a register until the batch is done."""


class Lane(NamedTuple):
    """It fetches one dword of an element."""

    element: Element
    dword: int
    left: int
    used: int

    @property
    def is_narrow(self) -> bool:
        return self.element.probe.stride < 4

    @property
    def offset(self) -> Form:
        """An entry of a constant table. In any other, a dword, or a byte if entries are smaller."""
        probe, index = self.element.probe, self.element.index
        if probe.lookup.is_constant:
            return index
        scale = probe.stride if self.is_narrow else probe.stride // 4
        return forms.xor(forms.shifted(index, scale.bit_length() - 1), forms.constant(self.dword))

    @property
    def care(self) -> int:
        """The bits of the index that are looked at."""
        probe = self.element.probe
        count = probe.count if probe.lookup.is_constant else probe.lines * LINE // (1 if self.is_narrow else 4)
        return (1 << (count - 1).bit_length()) - 1

    @property
    def table(self) -> layouts.Table:
        planes = self.element.probe.planes[4 * self.dword : 4 * self.dword + 4]
        # A byte that is used at all is kept whole, so that equal planes stay equal.
        return tuple(plane if self.used >> 8 * n & 0xFF else bytes(len(plane)) for n, plane in enumerate(planes))


class Batch:
    def __init__(self, step: Step, sums: Sequence[Sum]) -> None:
        """It runs before `step`."""
        self.step, self.sums = step, sorted(sums, key=lambda each: -each.padded)
        self.level = max(member.level for each in sums for member in each.members)
        self.lanes: list[Lane | None] = []
        """Each dword of a sum takes an aligned row of lanes, padded with None."""
        self._rows: dict[tuple[Sum, int], range] = {}
        for each in self.sums:
            for dword in range(each.leader.probe.dwords):
                self._rows[each, dword] = range(len(self.lanes), len(self.lanes) + each.padded)
                members = zip(each.members, each.rotations, each.used, strict=True)
                self.lanes += [Lane(member, dword, left, used >> 32 * dword & DWORD) for member, left, used in members]
                self.lanes += [None] * (each.padded - len(each.members))
        self.indices = [lane.offset if lane else {} for lane in self.lanes]
        self.cares = [lane.care if lane else 0 for lane in self.lanes]
        self.sharing: dict[Element, int] = {}
        """How many lookups the sweep for each answers."""

    def run(self, supply: Supply, index: Vector) -> None:
        """Make the elements known."""
        values = [Form() for _ in self.lanes]
        for found in self._fetch(Fetcher(supply.code, index, len(self.lanes))):
            for number, lane in enumerate(self.lanes):
                if lane and number in found:
                    values[number] = forms.xor(values[number], forms.rotated(found[number], lane.left))
            if len(list(forms.owners(*values))) > _MAX_WAITING:
                values = _gathered(supply, values)
        supply.order += forms.owners(*values)
        if any(len(row) > 1 for row in self._rows.values()):
            values = self._fold(supply, values)
        for (each, dword), row in self._rows.items():
            supply.known |= {(member, dword): {} for member in each.members}
            supply.known[each.leader, dword] = forms.xor(*(values[lane] for lane in row[::4]))

    def _fold(self, supply: Supply, values: list[Form]) -> list[Form]:
        """Give each lane the XOR of those in its row and its quarter, which is as far as fast shuffles reach."""
        code, cares = supply.code, [DWORD] * len(values)
        near = {lane: [n for n in row if n // 4 == lane // 4] for row in self._rows.values() for lane in row}
        sources = [[set(forms.owners(values[n])) for n in near[lane]] for lane in near]
        layers = sum(max(sum(vector in each for each in row) for row in sources) for vector in forms.owners(*values))
        if layers > _MAX_LAYERS or any(_is_awkward(form) for form in values):
            values = _gathered(supply, values)
        total = routing.combine(
            code, [forms.xor(*(values[n] for n in near[lane])) for lane in near], cares, supply.order
        )
        total.twins = dict(near)
        supply.order.append(total)
        return [forms.dword(total, lane) for lane in near]

    def _fetch(self, fetcher: Fetcher) -> Iterator[dict[int, Form]]:
        """What each sweep adds to the value of each lane."""
        sweeps: dict[object, dict[int, Lane]] = defaultdict(dict)
        for number, lane in enumerate(self.lanes):
            if lane:
                probe = lane.element.probe
                start = probe.lookup.reach.start
                place = (*start.terms.items(), start.constant, probe.lookup.reach.near, probe.lines, lane.is_narrow)
                sweeps[probe.bits if probe.lookup.is_constant else (*place, start.in_file)][number] = lane
        for lanes in sweeps.values():
            elements = {lane.element for lane in lanes.values()}
            self.sharing |= dict.fromkeys(elements, len(elements))
            first = next(iter(lanes.values()))
            probe = first.element.probe
            if probe.lookup.is_constant:
                yield from _constants(fetcher, lanes, probe.bits)
                continue
            base = probe.base_at(self.step.position)
            assert base is not None
            found = fetcher.in_place(base, probe.lines, first.is_narrow)
            yield {n: forms.masked(forms.dword(found, n), (1 << lane.element.width) - 1) for n, lane in lanes.items()}


def _constants(fetcher: Fetcher, lanes: dict[int, Lane], bits: int) -> Iterator[dict[int, Form]]:
    tables = {number: lane.table for number, lane in lanes.items()}
    distinct = tuple(dict.fromkeys(tables.values()))
    layout = layouts.choose(distinct, bits)
    made = {number: layout.tables[distinct.index(table)] for number, table in tables.items()}
    yield {number: forms.constant(form.get(forms.ONE, 0)) for number, form in made.items()}
    for column, vector in enumerate(fetcher.columns(layout, bits)):
        yield {
            number: {((vector, number), left): mask for ((owner, _), left), mask in form.items() if owner == column}
            for number, form in made.items()
        }


def _gathered(supply: Supply, values: list[Form]) -> list[Form]:
    """The same values, each in its own lane of one vector."""
    vector = routing.combine(supply.code, values, [DWORD] * len(values), supply.order)
    return [forms.dword(vector, number) if form else {} for number, form in enumerate(values)]


def _is_awkward(form: Form) -> bool:
    """Whether a byte shuffle alone cannot make it."""
    parts = ((left, mask) for (unit, left), mask in form.items() if unit[0] is not None)
    return any(left % 8 or any(mask >> at & 0xFF not in (0, 0xFF) for at in range(0, 32, 8)) for left, mask in parts)
