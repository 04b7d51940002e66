"""Answer some sums with one vector of indices."""

from collections.abc import Iterator, Sequence

from vectbin.passes.memory.vectorize import routing, xor_forms
from vectbin.passes.memory.vectorize.batch import Method, SumBatch
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.passes.memory.vectorize.dwordwise.lanes import LookupLane
from vectbin.passes.memory.vectorize.dwordwise.sweeping import Sweeps
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep
from vectbin.passes.memory.vectorize.xor_forms import DWORD, Form

_MAX_LAYERS = 4


class DwordBatch(SumBatch):
    def __init__(self, step: TreeStep, sums: Sequence[XorSum]) -> None:
        super().__init__(step, sums)
        self._rows: dict[tuple[XorSum, int], range] = {}
        """Each dword of a sum takes an aligned row of lanes, which it may not fill."""
        lanes, count = {}, 0
        for each in self.sums:
            for dword in range(each.leader.candidate.dwords):
                row = self._rows[each, dword] = range(count, count + each.padded)
                for number, member, left, used in zip(row, each.members, each.rotations, each.used, strict=False):
                    lanes[number] = LookupLane(member, dword, left, used >> 32 * dword & DWORD, member.candidate)
                count += each.padded
        self.sweeps = Sweeps(step, lanes, count)
        self.indices, self.cares = self.sweeps.indices()

    @staticmethod
    def lanes_for(each: XorSum) -> int:
        return each.padded * each.leader.candidate.dwords

    def methods(self) -> Iterator[tuple[Element, Method]]:
        for element, count, copied in self.sweeps.sharing():
            yield element, Method("tree", "permute tree over", count, copied)

    def run(self, supply: Supply, index: Vector) -> None:
        values = self.sweeps.run(supply.code, index)
        for number, lane in self.sweeps.lanes.items():
            values[number] = xor_forms.rotated(values[number], lane.left)
        supply.order += xor_forms.owners(*values)
        if any(len(row) > 1 for row in self._rows.values()):
            values = self._fold(supply, values)
        for (each, dword), row in self._rows.items():
            supply.known |= {(member, dword): {} for member in each.members}
            supply.known[each.leader, dword] = xor_forms.xor(*(values[lane] for lane in row[::4]))

    def _fold(self, supply: Supply, values: list[Form]) -> list[Form]:
        """Give each lane the XOR of those in its row and its quarter, which is as far as fast shuffles reach."""
        near = {lane: [n for n in row if n // 4 == lane // 4] for row in self._rows.values() for lane in row}
        sources = [[set(xor_forms.owners(values[n])) for n in near[lane]] for lane in near]
        layers = sum(
            max(sum(vector in each for each in row) for row in sources) for vector in xor_forms.owners(*values)
        )
        if layers > _MAX_LAYERS or any(_is_awkward(form) for form in values):
            values = routing.gathered(supply.code, values, supply.order)
        sums = [xor_forms.xor(*(values[n] for n in near[lane])) for lane in near]
        total = routing.combine(supply.code, sums, [DWORD] * len(sums), supply.order)
        total.twins = dict(near)
        supply.order.append(total)
        return [xor_forms.dword(total, lane) for lane in near]


def _is_awkward(form: Form) -> bool:
    """Whether a byte shuffle alone cannot make it."""
    parts = ((left, mask) for (unit, left), mask in form.items() if unit[0] is not None)
    return any(left % 8 or any(mask >> at & 0xFF not in (0, 0xFF) for at in range(0, 32, 8)) for left, mask in parts)
