"""A batch of stores to one object. Each is noted in vectors, and the last makes them all in one sweep."""

from dataclasses import dataclass, field
from math import gcd

from vectbin.analysis.bounds.extents import LINE
from vectbin.codegen.builder import Roles, make_stub
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stub import Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.passes.memory.avx512.blend import LANE_TYPES, UNROLLED_LINES, rewrite_lines
from vectbin.passes.memory.avx512.gather import DWORDS, rounds, whole
from vectbin.passes.memory.avx512.padded_copy import PaddedCopy, View
from vectbin.passes.memory.store_site import Store

_COLD_LINES = 2
"""How many to unroll on a path that seldom runs."""


def piece_of(store: Store, view: View | None) -> int:
    """The bytes that one lane notes, which must not straddle two dwords."""
    return gcd(4, store.size, store.reach.step, view.bias if view else 0)


def lanes_of(store: Store, view: View | None) -> int:
    return store.size // piece_of(store, view)


@dataclass(eq=False)
class Pending:
    members: list[tuple[Store, View | None]]
    scatters: bool
    pool: Pool
    _carried: dict[str, Virtual] = field(default_factory=dict)

    @property
    def first(self) -> Store:
        return self.members[0][0]

    @property
    def last(self) -> Store:
        return self.members[-1][0]

    @property
    def shadow(self) -> PaddedCopy | None:
        view = self.members[0][1]
        return view.shadow if view else None

    @property
    def tags(self) -> list[Tag]:
        if self.scatters:
            return ["scatter", "gather"] if self._is_partial else ["scatter"]
        return ["masked store"] if self.shadow else []

    def lanes_before(self, position: int) -> int:
        return sum(lanes_of(store, view) for store, view in self.members if store.position < position)

    def is_open_at(self, position: int) -> bool:
        return self.first.position < position <= self.last.position

    def start(self, roles: Roles, into: str) -> str:
        """Put the object's start in a register."""
        return (
            f"mov {into}, {self.shadow.start(roles)}"
            if self.shadow
            else f"vmovq {into}, xmm{self._vector(roles, 'start')}"
        )

    def stub(self, store: Store, view: View | None, value: Virtual) -> Stub:
        def write(roles: Roles) -> list[str]:
            code = store.locate(roles)
            if store is self.first and not view:
                code.append(f"vmovq xmm{self._vector(roles, 'start')}, {roles.general('table')}")
            for at in range(0, store.size, piece_of(store, view)):
                code += self._note(roles, store, view, roles.assigned[value], at)
            return code + (self._sweep(roles, store.position + 1, UNROLLED_LINES) if store is self.last else [])

        return make_stub(write, store.live, store.reads, self.tags if store is self.last else ())

    def flush(self, roles: Roles, position: int) -> list[str]:
        """Make the stores before `position` now, and forget them."""
        indices = self._vector(roles, "indices")
        return [
            *self._sweep(roles, position, _COLD_LINES),
            f"vpternlogd zmm{indices}, zmm{indices}, zmm{indices}, 0xff",
        ]

    @property
    def _is_partial(self) -> bool:
        return any(piece_of(*member) < 4 for member in self.members)

    def _vector(self, roles: Roles, name: str) -> int:
        """One that lives from the first store to the last. Only a batch with narrow pieces has `bytes`."""
        if name == "bytes" and not self._is_partial:
            return 0
        return roles.assigned[self._carried.setdefault(name, Virtual(Bank.VECTOR))]

    def _note(self, roles: Roles, store: Store, view: View | None, value: int, at: int) -> list[str]:
        piece, index, data = piece_of(store, view), roles.vector("index"), roles.vector("data")
        code = [f"vpbroadcastd zmm{index}, {roles.assigned.name(roles.virtual('offset', Bank.GENERAL), 32)}"]
        if further := at + (view.bias if view else 0):
            code.append(f"all_lanes vpaddd, {index}, {self.pool.number(further)}")
        code += [view.shadow.skip_slots(roles, index, 1)] if view else []
        code += [f"vpsrldq xmm{data}, xmm{value}, {at}"] if at else []
        code.append(f"vpbroadcast{LANE_TYPES[piece]} zmm{data}, xmm{data if at else value}")
        mask = roles.vector("mask") if self._is_partial else 0
        if mask:
            code.append(f"split_offsets {index}, {roles.vector('line')}, {index}")
            code.append(f"vpbroadcastd zmm{mask}, dword ptr [{self.pool.number((1 << 8 * piece) - 1)}]")
            code.append(f"vpsllvd zmm{mask}, zmm{mask}, zmm{roles.vector('line')}")
        else:
            code.append(f"vpsrld zmm{index}, zmm{index}, 2")
        noted = ", ".join(str(self._vector(roles, name)) for name in ("indices", "values", "bytes"))
        first = int(store is self.first and not at)
        return [*code, f"note_piece {noted}, {index}, {data}, {mask}, {roles.mask('hit')}, {first}"]

    def _sweep(self, roles: Roles, position: int, unrolled: int) -> list[str]:
        shadow, table, pool = self.shadow, roles.general("table"), self.pool
        if shadow and self.scatters:
            return [f"mov {table}, {shadow.address(roles)}", *self._scatter(roles, shadow, self.lanes_before(position))]
        winner, hit, slot = roles.vector("index"), roles.mask("hit"), roles.vector("slot") if shadow else 0
        spare = roles.vector("spare") if self._is_partial else 0
        noted = f"{winner}, {hit}, {roles.vector('data')}, {roles.vector('mask') if spare else 0}"
        find = f"map_line {winner}, {roles.vectors('wait', 'map')}, {slot}, {hit}, {pool.number(1)}"
        if shadow is None:
            change = [find, f"map_to_line {roles.vector('line')}, {noted}, {spare}"]
            swept = rewrite_lines(roles, pool, self.first.extent, lambda: change, unrolled)
            return [self.start(roles, table), *self._reverse_map(roles), *swept]

        def one(number: int) -> list[str]:
            return [find, f"map_to_slots {table}+{number * LINE}, {noted}, {slot}, {spare}"]

        code = [
            f"mov {table}, {shadow.address(roles)}",
            f"vmovdqa32 zmm{slot}, zmmword ptr [{shadow.pattern(0, 0xFF)}]",
        ]
        return [*code, *self._reverse_map(roles), *roles.repeat(shadow.lines, unrolled, one, {table: LINE})]

    def _reverse_map(self, roles: Roles) -> list[str]:
        pool, indices, spare = self.pool, self._vector(roles, "indices"), roles.vector("index")
        found, wait = roles.vector("map"), roles.vector("wait")
        code = [f"vpbroadcastd zmm{found}, dword ptr [{pool.number(0xFFFF)}]"]
        for bit in (1, 2, 4, 8):
            places = pool.lanes([0xFFFF if place & bit else 0 for place in range(DWORDS)])
            code.append(f"narrow_map {found}, {indices}, {spare}, {roles.mask('hit')}, {pool.number(bit)}, {places}")
        code.append(f"vpsrld zmm{wait}, zmm{indices}, 4")
        code += [f"miss_unless_real {wait}, {roles.assigned.predicate}"] if roles.assigned.predicate else []
        code.append(f"vmovdqa32 zmm{spare}, zmmword ptr [{pool.lanes(range(DWORDS)[::-1])}]")
        for name, role in (("values", "data"), ("bytes", "mask")):
            if noted := self._vector(roles, name):
                code.append(f"vpermd zmm{roles.vector(role)}, zmm{spare}, zmm{noted}")
        return code

    def _scatter(self, roles: Roles, shadow: PaddedCopy, count: int) -> list[str]:
        """No scatter is narrower than a dword, so narrow pieces are blended into a gather of the same dwords."""
        values, target = self._vector(roles, "values"), whole(roles, self.pool, roles.general("table"))

        def access() -> list[str]:
            if not self._is_partial:
                return [f"scatter_all {values}, {target}"]
            line = roles.vector("line")
            blended = f"vpternlogd zmm{line}, zmm{values}, zmm{self._vector(roles, 'bytes')}, 0xd8"
            return [f"gather_all {line}, {target}", blended, f"scatter_all {line}, {target}"]

        last = f"vpbroadcastd zmm{roles.vector('last')}, dword ptr [{self.pool.number(shadow.lines * DWORDS - 1)}]"
        return [
            last,
            *rounds(roles, self.pool, self._vector(roles, "indices"), count, shadow.lines, access, DWORDS - 1),
        ]
