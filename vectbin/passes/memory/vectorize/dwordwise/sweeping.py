"""Fetch the lanes of a batch: from a packed copy, in place, or from the one behind a test and else the other."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from vectbin.codegen import constants
from vectbin.ir import registers
from vectbin.ir.x86 import LINE
from vectbin.passes.costs import loads as costs
from vectbin.passes.memory.table_base import TableBase
from vectbin.passes.memory.vectorize import choices, pages, routing, xor_forms
from vectbin.passes.memory.vectorize.builder import TreeBuilder, Vector
from vectbin.passes.memory.vectorize.candidates import hosts_of
from vectbin.passes.memory.vectorize.dwordwise import aligned, layouts
from vectbin.passes.memory.vectorize.dwordwise.fetch import Fetcher, lines_at
from vectbin.passes.memory.vectorize.dwordwise.lanes import LookupLane
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import DWORD, Form

Lanes = Mapping[int, LookupLane]
Contribution = dict[int, Form]
"""What one sweep adds to the value of some lanes, as forms of vectors."""

_MAX_WAITING = 4
"""Results of sweeps that may each keep a register until the batch is done."""


class Sweeps:
    def __init__(self, step: TreeStep, lanes: Lanes, count: int) -> None:
        """They run before `step`, in a vector of `count` lanes."""
        self.step, self.lanes, self.count = step, lanes, count
        self.constant = {number: lane for number, lane in lanes.items() if lane.candidate.lookup.is_constant}
        live = {number: lane for number, lane in lanes.items() if number not in self.constant}
        hosts = hosts_of(lane.candidate for lane in live.values())
        for lane in live.values():
            lane.host = hosts[lane.candidate]
        hopeful = {number: lane for number, lane in live.items() if lane.candidate.copied_from is not None}
        by_guess = _split(hopeful, lambda lane: (lane.candidate.pointer, lane.candidate.guessed_pointer))
        self.guessed = [part for part in by_guess if not step.live & registers.FLAGS and _copy_pays(part)]
        self.copied = {*self.constant, *(number for part in self.guessed for number in part)}
        """The lanes whose index is the number of an entry. That of any other is its offset in place."""

    def indices(self, entry: Callable[[Element], Form] = lambda element: element.index) -> tuple[list[Form], list[int]]:
        """For each lane, and the bits of it that matter."""
        indices, cares = [Form() for _ in range(self.count)], [0] * self.count
        for number, lane in self.lanes.items():
            indices[number] = entry(lane.element) if number in self.copied else lane.offset(entry(lane.element))
            cares[number] = lane.entry_bits if number in self.copied else lane.offset_bits
        return indices, cares

    def sharing(self) -> Iterator[tuple[Element, int, bool]]:
        """Each element, how many share its sweep, and whether that is of a packed copy."""
        in_place = {number: lane for number, lane in self.lanes.items() if number not in self.copied}
        copies = [part for lanes in (self.constant, *self.guessed) for part in _by_bits(lanes)]
        for part in (*copies, *_by_host(in_place)):
            elements = dict.fromkeys(lane.element for lane in part.values())
            yield from ((element, len(elements), part.keys() <= self.copied) for element in elements)

    def run(self, code: TreeBuilder, index: Vector) -> list[Form]:
        fetcher = Fetcher(code, index, self.count)

        def sweeps() -> Iterator[Contribution]:
            yield from _from_copy(fetcher, self.constant)
            yield from (self._if_guessed(code, fetcher, part) for part in self.guessed)
            yield from self._in_place(fetcher, {n: lane for n, lane in self.lanes.items() if n not in self.copied})

        return self._added(fetcher, sweeps())

    def _added(self, fetcher: Fetcher, sweeps: Iterable[Contribution]) -> list[Form]:
        values = [Form() for _ in range(self.count)]
        for found in sweeps:
            values = [xor_forms.xor(form, found.get(number, {})) for number, form in enumerate(values)]
            if len(list(xor_forms.owners(*values))) > _MAX_WAITING:
                values = routing.gathered(fetcher.code, values)
        return values

    def _in_place(self, fetcher: Fetcher, lanes: Lanes) -> Iterator[Contribution]:
        for family in _split(lanes, lambda lane: (lane.host.pointer, _start(lane) % LINE, _can_align(lane))):
            parts = _by_host(family)
            for part, found in zip(parts, self._tables(fetcher, parts), strict=True):
                yield {
                    n: xor_forms.masked(xor_forms.dword(found, n), (1 << lane.element.width) - 1)
                    for n, lane in part.items()
                }

    def _tables(self, fetcher: Fetcher, parts: list[Lanes]) -> Iterator[Vector]:
        """They are whole lines apart."""
        firsts = [next(iter(part.values())) for part in parts]
        bases = [base for lane in firsts if (base := lane.host.base_at(self.step.position))]
        lines = sum(lane.host.lines for lane in firsts)
        may_split = not bases[0].in_file or bases[0].constant % LINE
        if _can_align(firsts[0]) and may_split and not self.step.live & registers.FLAGS and costs.aligning_pays(lines):
            tables = [((_start(lane) - _start(firsts[0])) // LINE, lane.host.lines) for lane in firsts]
            yield from aligned.sweep(fetcher, bases[0], tables)
            return
        for part, first, base in zip(parts, firsts, bases, strict=True):
            if first.host.is_unproven:
                yield _unproven(fetcher, base, part)
            else:
                yield fetcher.in_place(lines_at(base.address), first.host.lines, first.is_narrow)

    def _if_guessed(self, code: TreeBuilder, fetcher: Fetcher, lanes: Lanes) -> Contribution:
        wrong = code.label()
        cares = [(1 << lanes[n].element.width) - 1 & DWORD if n in lanes else 0 for n in range(self.count)]

        def from_copy() -> Vector:
            own = fetcher.apart()
            return routing.combine(code, self._added(own, _from_copy(own, lanes)), cares)

        def in_place() -> Vector:
            entries = {
                n: xor_forms.masked(xor_forms.dword(fetcher.index, n), lane.entry_bits) for n, lane in lanes.items()
            }
            offsets = [lanes[n].offset(entries[n]) if n in lanes else {} for n in range(self.count)]
            index = routing.combine(
                code, offsets, [lanes[n].offset_bits if n in lanes else 0 for n in range(self.count)]
            )
            own = Fetcher(code, index, self.count)
            return routing.combine(code, self._added(own, self._in_place(own, lanes)), cares)

        choices.unless_guessed(code, (lane.element for lane in lanes.values()), wrong)
        (found,) = code.arms(lambda: [from_copy()], wrong, lambda: [in_place()])
        return {number: xor_forms.masked(xor_forms.dword(found, number), cares[number]) for number in lanes}


def _unproven(fetcher: Fetcher, base: TableBase, lanes: Lanes) -> Vector:
    first, every = next(iter(lanes.values())), [lanes.get(number) for number in range(fetcher.lanes)]
    count, narrow = first.host.lines, first.is_narrow

    def offsets() -> Vector:
        offset = fetcher.apply("vpandd", fetcher.index, constants.lanes(x.offset_bits if x else 0 for x in every))
        return offset if narrow else fetcher.apply("vpslld", offset, 2)

    fetcher.prepare(count, narrow)
    sizes = [min(lane.candidate.lookup.size, 4) if lane else 0 for lane in every]
    plain = lines_at(base.address)
    return pages.sweep(
        fetcher.code,
        base.address,
        count,
        offsets,
        sizes,
        lambda masked: fetcher.apart().in_place(masked.load if masked else plain, count, narrow),
    )


def _split(lanes: Lanes, key: Callable[[LookupLane], Hashable]) -> list[Lanes]:
    parts: dict[Hashable, dict[int, LookupLane]] = defaultdict(dict)
    for number, lane in lanes.items():
        parts[key(lane)][number] = lane
    return list(parts.values())


def _start(lane: LookupLane) -> int:
    return lane.host.lookup.reach.start.constant


def _can_align(lane: LookupLane) -> bool:
    return not lane.is_narrow and not lane.host.is_unproven and lane.host.lines.bit_count() == 1


def _by_bits(lanes: Lanes) -> list[Lanes]:
    return _split(lanes, lambda lane: lane.candidate.bits)


def _by_host(lanes: Lanes) -> list[Lanes]:
    return _split(lanes, lambda lane: lane.host)


def _layout(lanes: Lanes) -> tuple[layouts.TableLayout, Contribution]:
    """With each lane's form in the layout's columns."""
    tables = {number: lane.table for number, lane in lanes.items()}
    distinct = tuple(dict.fromkeys(tables.values()))
    layout = layouts.choose(distinct, next(iter(lanes.values())).candidate.bits)
    return layout, {number: layout.tables[distinct.index(table)] for number, table in tables.items()}


def _copy_pays(lanes: Lanes) -> bool:
    hosts = [next(iter(part.values())) for part in _by_host(lanes)]
    in_place = sum(costs.in_place(lane.host.lines, lane.is_narrow, lane.host.is_unproven) for lane in hosts)
    return costs.guessed(sum(_layout(part)[0].cost for part in _by_bits(lanes))) < in_place


def _from_copy(fetcher: Fetcher, lanes: Lanes) -> Iterator[Contribution]:
    for part in _by_bits(lanes):
        layout, made = _layout(part)
        yield {number: xor_forms.constant(form.get(xor_forms.ONE, 0)) for number, form in made.items()}
        for column, vector in enumerate(fetcher.columns(layout, next(iter(part.values())).candidate.bits)):
            yield {
                number: {((vector, number), left): mask for ((owner, _), left), mask in form.items() if owner == column}
                for number, form in made.items()
            }
