"""Choose the clone for a call in a region, by what can be proven there of the callee's contract."""

from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.values import Part
from vectbin.analysis.interp.contracts import Touched, touched
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Clone
from vectbin.ir.contract import ArgumentBytes
from vectbin.ir.function import Block
from vectbin.passes.linearize.decoys import Decoys
from vectbin.passes.linearize.grants import Grant
from vectbin.passes.unit import Unit
from vectbin.support.grouping import grouped


def clone_for(unit: Unit, decoys: Decoys, block: Block) -> Clone:
    """Raises Refusal."""
    assert unit.clones and block.contract and block.callee and block.callee.address is not None
    call, function = _Call(unit, decoys, block), block.callee.address
    by_register = grouped(block.contract.may, lambda access: access.register)
    grants = {Root(Kind.INPUT, register): call.grant(accesses) for register, accesses in by_register.items()}
    read = {Root(Kind.INPUT, access.register) for access in block.contract.may if not access.writes}
    signature = decoys.facts.signature(call.operation.address, {root for root in read if not grants[root].readable})
    clone = unit.clones.clone(function, signature, grants, unit.target)
    if isinstance(clone, Refusal):
        raise Refusal(Reason.DECOY_CLONE, name=call.name, at=call.operation.address, cause=clone)
    decoys.assumed.update(clone.assumed)
    return clone


class _Call:
    def __init__(self, unit: Unit, decoys: Decoys, block: Block) -> None:
        self._decoys, self._block, self.operation = decoys, block, block.operations[-1]
        self.name = unit.contexts.program.name(block.callee.address or 0) if block.callee else ""

    def grant(self, accesses: list[ArgumentBytes]) -> Grant:
        """For one argument. Raises Refusal."""
        facts = self._decoys.facts
        here = list(touched(facts.decoy.machine, facts.decoy_states[self.operation.address], accesses))
        owners = {self._owner(*part) for access in here if access.writes for part in _bytes(access)}
        written = tuple((access.start, access.stop) for access in accesses if access.writes)
        if None in owners:
            pointer = facts.likely_register(self.operation, accesses[0].register)
            stored = self._decoys.to_own(pointer, written[0][0], written[-1][1])
            raise Refusal(Reason.CLONE_UNWRITABLE, name=self.name, at=self.operation.address, bytes=stored)
        is_readable = all(self._is_readable(*part) for access in here if not access.writes for part in _bytes(access))
        read = tuple((access.start, access.stop) for access in accesses if is_readable and not access.writes)
        return Grant(read, written, Owner.ANYONE if Owner.ANYONE in owners else Owner.FUNCTION)

    def _owner(self, root: Root, offsets: Range) -> Owner | None:
        if root.is_local:
            after = self._block.successors[0]  # the callee itself may give the address away
            return self._decoys.extents.ownership.local_owner(after, root) if self._is_in_frame(root, offsets) else None
        return self._decoys.owner(self._block, self.operation, root, offsets, 1)

    def _is_readable(self, root: Root, offsets: Range) -> bool:
        if root.is_local:
            return self._is_in_frame(root, offsets)
        return self._decoys.is_readable(self._block, root, offsets, 1) or self._owner(root, offsets) is not None

    def _is_in_frame(self, root: Root, offsets: Range) -> bool:
        slots = self._decoys.slots
        if root == slots.root:
            return slots.floor <= offsets.low and offsets.high < 0
        state = self._decoys.facts.decoy_states[self.operation.address]
        return self._decoys.extents.ownership.in_frame(state, root, offsets.low, offsets.high + 1)


def _bytes(access: Touched) -> list[Part]:
    """The offsets of each byte, in each object that the address may lie in."""
    parts = access.address.parts or ((roots.UNKNOWN, roots.EVERYWHERE),)
    return [(root, roots.shifted(offsets, roots.offsets(0, access.size - 1, 1))) for root, offsets in parts]
