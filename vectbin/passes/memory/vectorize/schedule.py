"""Put a tree's sums into batches, each as late as it can run, and write their vector code."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from vectbin.codegen.inst import Operand
from vectbin.ir.function import Block
from vectbin.passes.memory.batches import LANES
from vectbin.passes.memory.vectorize import routing, xor_forms
from vectbin.passes.memory.vectorize.batch import SumBatch
from vectbin.passes.memory.vectorize.builder import COPY, TreeBuilder, Vector
from vectbin.passes.memory.vectorize.carry import Carry
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.sums import XorSum, find_sums
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep, level_of
from vectbin.passes.memory.vectorize.xor_forms import DWORD, Form


@dataclass(frozen=True)
class SumLocation:
    """Where scalar code finds a sum."""

    vector: Vector
    offset: int


def batches_of(tree: Tree, kind: type[SumBatch]) -> list[SumBatch]:
    by_block: dict[Block, list[XorSum]] = defaultdict(list)
    for each in find_sums(tree):
        by_block[each.leader.step.block].append(each)
    return [batch for block in tree.steps for batch in _batches(by_block[block], kind)]


def _batches(sums: list[XorSum], kind: type[SumBatch]) -> Iterator[SumBatch]:
    waiting = sorted(sums, key=lambda each: each.leader.step.time)
    unanswered = {member for each in sums for member in each.members}
    while waiting:
        first, *others = waiting
        step, chosen, lanes = first.leader.step, [first], kind.lanes_for(first)
        level = max(member.level for member in first.members)
        for other in others:
            fits = lanes + kind.lanes_for(other) <= LANES and max(member.level for member in other.members) == level
            if fits and all(_is_ready(member, step, unanswered) for member in other.members):
                chosen.append(other)
                lanes += kind.lanes_for(other)
        waiting = [each for each in others if each not in chosen]
        unanswered -= {member for each in chosen for member in each.members}
        yield kind.of(step, chosen)


def _is_ready(element: Element, step: TreeStep, unanswered: set[Element]) -> bool:
    needed = xor_forms.owners(element.index)
    known = all(word not in unanswered if isinstance(word, Element) else word.since <= step.time for word in needed)
    return known and element.candidate.fits_at(step.position)


class TreeCode:
    """The vector code of one tree. Raises Unavailable."""

    def __init__(
        self, tree: Tree, batches: list[SumBatch], own: Carry | None, passed: dict[Block, Carry], register: Operand
    ) -> None:
        """The tree starts with its `own` carry in `register`, and some of its blocks end with those `passed` there."""
        self.code = code = TreeBuilder(tree, register.width // 32)
        self.results: dict[Element, SumLocation] = {}
        self._own, self.is_entered = own, own is not None
        self._carried = code.copy(register) if own else None
        supplies = {tree.root: Supply(code, order=[self._carried] if self._carried else [])}
        for block, steps in tree.steps.items():
            supply = supplies[block]
            for batch in (batch for batch in batches if batch.step.block is block):
                code.step = batch.step
                batch.run(supply, self._vector(supply, batch.indices, batch.cares, batch.level - 1))
                self._hand_over(supply, batch)
            if carry := passed.get(block):
                code.step, lanes = steps[-1], carry.sources[block]
                vector = self._vector(supply, lanes, carry.cares, max(level_of(*lanes), 1))
                code.put(COPY, register, vector.at(code.whole))
            supplies |= {child: supply.branch() for child in tree.children[block]}

    def _vector(self, supply: Supply, lanes: list[Form], cares: list[int], level: int) -> Vector:
        rest, start = list(lanes), [Form() for _ in lanes]
        for number, (form, care) in enumerate(zip(lanes, cares, strict=True)):
            if self._own and (lane := self._own.lane_for(form, care, number)) is not None:
                start[number] = xor_forms.dword(self._carried, lane)
                rest[number] = xor_forms.xor(form, self._own.lanes[lane])
        return supply.vector(rest, cares, level, start)

    def _hand_over(self, supply: Supply, batch: SumBatch) -> None:
        """Put each sum where one instruction can take it. Nothing of this stays unless scalar code needs the sum."""
        lanes: list[Form] = []
        cares: list[int] = []
        moved = {}
        for each in sorted(batch.sums, key=lambda each: -each.leader.width):
            leader = each.leader
            dwords = [supply.known[leader, number] for number in range(leader.candidate.dwords)]
            care = (1 << leader.width) - 1 & DWORD
            if len(dwords) == 1 and len(dwords[0]) == 1:
                ((((vector, lane), left), mask),) = dwords[0].items()
                if vector is not None and not left % (8 if leader.width == 8 else 32) and not care & ~mask:
                    self.results[leader] = SumLocation(vector, 4 * lane + -left % 32 // 8)
                    continue
            moved[leader] = 4 * len(lanes)
            lanes += dwords
            cares += [care] * len(dwords)
        most = self.code.lanes
        for first in range(0, len(lanes), most):
            vector = routing.combine(self.code, lanes[first : first + most], cares[first : first + most], supply.order)
            offsets = ((leader, offset - 4 * first) for leader, offset in moved.items())
            self.results |= {
                leader: SumLocation(vector, offset) for leader, offset in offsets if 0 <= offset < 4 * most
            }
