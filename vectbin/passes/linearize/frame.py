"""The stack pointer throughout a region, and the pointers that the region keeps for itself just below its stack."""

from collections.abc import Iterator

from vectbin.analysis.bounds.spills import spills
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.strict_memory import is_off_stack
from vectbin.codegen.inst import RSP, Operand, general
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.registers import RED_ZONE
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.region import Region
from vectbin.support.graphs import settle

MAX_BYTES = 1 << 18


class Frame:
    """Offsets count from `root`."""

    def __init__(self, facts: Facts, region: Region) -> None:
        """Raises Refusal."""
        self.root, self.start = facts.stack(region.entry)
        operations = list(region.operations())
        points = (*(op.address for op in operations), *(at for at in region.ends if at in facts.decoy_states))
        self.stack = {at: facts.stack(at, self.root)[1] for at in points}
        places = (facts.address(op, use).place for op in operations for use in op.access.memory)
        fixed = (place[1] for place in places if place and place[0] == self.root)
        lowest = min(self.stack.values()) - RED_ZONE
        if region.meets_clones:
            lowest = max(lowest, self._lowest_access(facts))
        self.floor = min((lowest, *self.stack.values(), *fixed)) & -8
        """No instruction of the region reaches below it."""
        if self.start - self.floor > MAX_BYTES:
            raise Refusal(Reason.DEEP_CALLEES)
        self._facts, self._region = facts, region

    def _lowest_access(self, facts: Facts) -> int:
        """In the whole function. Clones nest, so they do without a red zone that nothing stores to."""
        lowest = 0
        for operation in (op for op in facts.function.operations() if op.address in facts.decoy_states):
            for use in operation.access.memory:
                for root, offsets in facts.address(operation, use).parts or ((roots.UNKNOWN, roots.EVERYWHERE),):
                    if root == self.root or (use.writes and not is_off_stack(root, offsets)):
                        lowest = min(lowest, offsets.low if root == self.root else -roots.FAR)
        return lowest

    def shallowest(self, start: int | None = None) -> int:
        """The least stack that any path through the region takes, from some block on: how far down it goes."""
        blocks = self._region.blocks
        own = {at: min(self.stack[op.address] for op in block.operations) for at, block in blocks.items()}
        own |= {block.address: min(own[block.address], self._below(block)) for block in self._region.clone_calls()}
        reached = dict.fromkeys((*blocks, *self._region.ends), -roots.FAR) | {self._region.landing: self.start}
        settle(reached, blocks, lambda at: min(own[at], max(reached[to] for to in blocks[at].successors)))
        function = self._facts.function
        beside = (function.blocks.get(at) for at in function.structure.accompanies(self._region.start))
        return min([reached[start or self._region.entry], *(self._below(x) for x in beside if x and x.contract)])

    def _below(self, call: Block) -> int:
        """How far down a callee with a contract is sure to go."""
        at = call.operations[-1].address
        place = self._facts.register(at, registers.RSP).place if at in self._facts.decoy_states else None
        return place[1] - call.contract.stack if call.contract and place and place[0] == self.root else self.start


class Anchors:
    """Public pointers into objects, taken when the region starts, since its code may keep only secret ones."""

    def __init__(self, facts: Facts, region: Region, frame: Frame, live: int) -> None:
        self.frame = frame
        self.taken: dict[Root, tuple[Operand, int]] = {}
        """Where each pointer is when the region starts, and its offset in the object."""
        self._found = dict(reversed(list(self._held(facts, region.start, live))))

    def find(self, root: Root) -> tuple[int, int] | None:
        """Where the region keeps a pointer into an object, from the frame's root; and the pointer's offset there."""
        if root not in self._found:
            return None
        self.taken[root] = self._found[root]
        return self.frame.floor - 8 * (list(self.taken).index(root) + 1), self.taken[root][1]

    def _held(self, facts: Facts, start: int, live: int) -> Iterator[tuple[Root, tuple[Operand, int]]]:
        """An argument has a fixed offset from itself, but is secret if a secret chose it in the caller."""
        contexts = [(run, run.entering[start], secret) for run, secret in facts.views.tainted if start in run.entering]
        for location in registers.GENERAL:
            place = facts.register(start, location).place
            labels = (either(run.machine.get(state, location).labels) & secret for run, state, secret in contexts)
            if place and live >> location & 1 and not any(labels):
                yield place[0], (general(location), place[1])
        root = self.frame.root
        for cell in spills(facts.decoy, facts.decoy_states[start]):
            if (place := cell.value.place) and cell.value.width == 64 and place[0] is not roots.NUMBER:
                slot = Range(cell.start, cell.start, 0)
                held = ((run.machine.memory.read(state.objects, root, slot, 8), x) for run, state, x in contexts)
                if not any(either(value.labels) & secret for value, secret in held):
                    yield place[0], (RSP + (cell.start - self.frame.start), place[1])
