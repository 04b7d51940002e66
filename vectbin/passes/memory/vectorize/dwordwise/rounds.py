"""A batch that one instruction of AES-NI answers. Its indices are bytes, which only the other arm widens."""

from collections.abc import Iterator, Sequence

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import xmm
from vectbin.ir import registers
from vectbin.passes.memory.vectorize import choices, routing
from vectbin.passes.memory.vectorize.batch import BY_AES, Method, SumBatch
from vectbin.passes.memory.vectorize.builder import TreeBuilder, Vector
from vectbin.passes.memory.vectorize.bytewise.forms import as_dwords, byte_in
from vectbin.passes.memory.vectorize.bytewise.packing import Packing
from vectbin.passes.memory.vectorize.bytewise.rounds import Round, find_round
from vectbin.passes.memory.vectorize.dwordwise.batch import DwordBatch
from vectbin.passes.memory.vectorize.sums import XorSum
from vectbin.passes.memory.vectorize.supply import Supply
from vectbin.passes.memory.vectorize.words import Element, TreeStep

_LENT = xmm(15)
"""Without VAES, the instruction cannot name a free register."""


class RoundBatch(SumBatch):
    lanes_for = staticmethod(DwordBatch.lanes_for)

    def __init__(self, step: TreeStep, sums: Sequence[XorSum], found: Round) -> None:
        super().__init__(step, sums)
        self._round, self._sweeping = found, DwordBatch(step, sums)
        self.indices, self.cares = as_dwords({at: element.index for element, at in found.positions.items()})

    @classmethod
    def of(cls, step: TreeStep, sums: Sequence[XorSum]) -> SumBatch:
        """One that sweeps, unless the sums are a round."""
        candidates = [member.candidate for each in sums for member in each.members]
        is_known = all(each.lookup.is_constant or each.copied_from is not None or each.expected for each in candidates)
        needed = registers.FLAGS | registers.UPPER_HALVES & _LENT.locations
        found = find_round(sums) if is_known and not step.live & needed else None
        return cls(step, sums, found) if found else DwordBatch(step, sums)

    def methods(self) -> Iterator[tuple[Element, Method]]:
        return (
            (element, Method("computed", BY_AES, len(self._round.positions), True)) for element in self._round.positions
        )

    def run(self, supply: Supply, index: Vector) -> None:
        code, positions, packing = supply.code, self._round.positions, Packing(self._round.places, may_repeat=False)

        def swept() -> list[Vector]:
            own = Supply(code)
            wide = self._sweeping.sweeps.indices(lambda element: byte_in(index, positions[element]))
            self._sweeping.run(own, routing.combine(code, *wide))
            return packing.pack(code, {each: [own.known[each.leader, 0]] for each in self.sums})

        wrong, right = code.label(), code.label()
        choices.unless_guessed(code, [x for x in positions if not x.candidate.lookup.is_constant], wrong)
        choices.if_aes(code, right)
        code.place(wrong)
        self.answer(supply, packing.sums(code.arms(swept, right, lambda: [self._computed(code, index)])))

    def _computed(self, code: TreeBuilder, index: Vector) -> Vector:
        kept = code.make("vmovdqa64", 128, _LENT)
        code.put("vmovdqa64", _LENT, index.at(128))
        code.put(self._round.box.whole, _LENT, _LENT, lanes([]))
        result = code.make("vmovdqa64", 128, _LENT)
        code.put("vmovdqa64", _LENT, kept.at(128))
        return result
