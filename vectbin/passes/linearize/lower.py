"""One region, from its clone to the code that takes its place."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain.roots import Kind
from vectbin.codegen import operands
from vectbin.codegen.linearized import LinearizedRegion
from vectbin.codegen.outcomes import Guess, Leak, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.elf import bindings
from vectbin.ir import clone_ids, registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.options import Options
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.linearize import if_convert, loops
from vectbin.passes.linearize.cpu_features import needs_target
from vectbin.passes.linearize.decoys import Decoy, Decoys
from vectbin.passes.linearize.facts import Facts, Invariants
from vectbin.passes.linearize.flow import Flows
from vectbin.passes.linearize.frame import Frame
from vectbin.passes.linearize.readability import DecoyExtents
from vectbin.passes.linearize.region import Region
from vectbin.passes.linearize.schedule import Schedule
from vectbin.passes.linearize.slots import Slots
from vectbin.policy.model import Policy
from vectbin.results import assumptions

_CHANGE_MODES = {getattr(Mnemonic, name) for name in ("STD", "LDMXCSR", "VLDMXCSR", "WRFSBASE", "WRGSBASE", "WRPKRU")}
_ENDS = {
    "public": "its public exit",
    "proven": "its proven bound of {} iterations",
    "declared": "its declared bound of {} iterations",
    "learned": "a bound learned at run time",
}


class Linear:
    def __init__(self, facts: Facts, region: Region, policy: Policy, options: Options, invariants: Invariants) -> None:
        """Raises Refusal, as does `finish`."""
        self.facts, self.region, self._options = facts, region, options
        self._compared: set[int] = set()
        """The interposable functions whose addresses a pointer is compared with."""
        for block in region.targets:
            self._check_targets(region.blocks[block])
        program = facts.real.caller.program
        self.guesses: set[Guess] = {(assumptions.NOT_INTERPOSED, program.name(at)) for at in region.interposable}
        self.slots: dict[bindings.Binding, int] = {}
        """The inlined function that each of these slots must be bound to."""
        for function in sorted(region.interposable):
            if not (slots := bindings.slots_of(program.image, function, as_call=function not in self._compared)):
                raise Refusal(Reason.INTERPOSABLE, name=program.name(function))
            self.slots |= dict.fromkeys(slots, function)
        self.frame = Frame(facts, region)
        self.schedule = Schedule(region, facts.secret)
        # No real call can be made under the region's stack pointer, so each must have its stand-in.
        calls = {at for at, block in region.blocks.items() if block.ending is Ending.CALL}
        self.predicated = self.schedule.predicated | calls
        for operation in self._operations():
            _check_instruction(operation)
        self._needs_target = needs_target(facts.function, region, self._operations(), options.targets[0])
        self.limits = loops.limits(facts, self.schedule, policy, invariants)
        self._is_short = False

    def finish(self, rewritten: Rewritten, extents: DecoyExtents, outcomes: Mapping[Leak, Outcome]) -> LinearizedRegion:
        """It follows the passes that replace single instructions, which gave `outcomes`."""
        inside = {operation.address: operation for operation in self._operations()}
        settled = set()
        for at, channel in sorted(leak for leak in self.facts.leaks if leak[0] in inside):
            outcome, operation = outcomes.get((at, channel)), inside[at]
            if isinstance(outcome, Refusal | None) and not _may_remain(operation, channel):
                raise Refusal(Reason.DECOY_SITE, channel=channel, at=at, cause=outcome or Refusal(Reason.ODD_KIND))
            settled |= {at} if channel != "division" else set()
        if detour := if_convert.as_moves(self.facts, self.region, rewritten):
            self._is_short = True
            return detour

        anchors = extents.anchors[self.region.entry]
        slots = Slots(self.facts, self.schedule, anchors.frame, rewritten.instead)
        self._check_return_addresses(slots)
        decoys = Decoys(self.facts, self.region, slots, extents, anchors, self._options)
        chosen: dict[int, Decoy] = {}
        for block in (self.region.blocks[at] for at in sorted(self.predicated)):
            for operation in block.operations:
                at = operation.address
                stubbed = at in rewritten.instead or at in rewritten.before
                if stubbed and operands.uses_stack_pointer(operation) and operation.flow is not Flow.CALL:
                    raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
                if not (at in settled and at in rewritten.instead) and (decoy := decoys.of(block, operation)):
                    if stubbed:
                        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
                    chosen[at] = decoy
        self.guesses |= decoys.guesses
        for at in self.predicated:
            changed = slots.changed_by(self.region.blocks[at]) & slots.of_host()
            if changed and extents.ownership.local_owner(at, slots.root) is Owner.ANYONE:
                raise Refusal(Reason.DECOY_SHARED_LOCAL)
        detour = Flows(rewritten, self.schedule, self.limits, decoys, chosen).write()
        return replace(detour, needs_target=self._needs_target)

    def outcomes(self) -> dict[Leak, Outcome]:
        """For its secret branches."""
        guesses = tuple(sorted(self.guesses.union(*(limit.guesses for limit in self.limits.values()))))
        method = "conditional moves" if self._is_short else "every path runs, under a predicate"
        branches = (
            self.region.blocks[at].operations[-1].address for at in self.facts.secret & self.region.blocks.keys()
        )
        found: dict[Leak, Outcome] = {(at, "branch"): Replaced(method, guesses) for at in branches}
        for limit in sorted(self.limits.values(), key=lambda limit: list(_ENDS).index(limit.kind)):
            method = "the loop runs to " + _ENDS[limit.kind].format((limit.count or 0) + (limit.kind == "proven"))
            found |= {(at, "branch"): Replaced(method, guesses, limit.kind, limit.residue) for at in limit.exits}
        return found

    def _operations(self) -> Iterator[Operation]:
        """Those that decoys run."""
        for at in sorted(self.predicated):
            yield from self.region.blocks[at].operations

    def _check_targets(self, block: Block) -> None:
        run, jump = self.facts.real, block.operations[-1]
        state = self.facts.real_states[jump.address]
        assert jump.semantics.control is not None
        pointer = run.executor.evaluate(jump.semantics.control, state, run.loaded(jump, state))
        proven = run.jumps.proven(block, run.entering[block.address], pointer)
        if proven is None or not proven <= self.region.targets[block.address].keys():
            raise Refusal(Reason.UNPROVEN_TARGETS, at=jump.address)
        self._compared.update(root.key for root, _ in pointer.parts if root.kind is Kind.BOUND)
        self.region.interposable |= self._compared

    def _check_return_addresses(self, slots: Slots) -> None:
        """An inlined call stores none."""
        homes = {instance: slots.stack[call] - 8 for call, instance in self.region.calls.items() if call in slots.stack}
        for operation in (op for block in self.region.blocks.values() for op in block.operations):
            home = homes.get(clone_ids.instance_of(operation.address))
            places = (self.facts.address(operation, use).place for use in operation.access.memory if use.reads)
            if home is not None and (slots.root, home) in places:
                raise Refusal(Reason.CALLEE_READS_RETURN)


def _may_remain(operation: Operation, channel: str) -> bool:
    """Whether a decoy can run the instruction even though it is not replaced."""
    if channel == "division":
        return not is_integer_division(operation)
    return channel == "branch" and operation.flow is not Flow.NEXT


def _check_instruction(operation: Operation) -> None:
    instruction, access = operation.instruction, operation.access
    if operation.flow is Flow.SYSTEM_CALL:
        raise Refusal(Reason.DECOY_SYSTEM_CALL, at=operation.address)
    atomic = instruction.has_lock_prefix or (instruction.mnemonic == Mnemonic.XCHG and access.memory)
    special = instruction.is_privileged or instruction.mnemonic in _CHANGE_MODES
    if atomic or special or (access.reads | access.writes) >> registers.X87 & 1:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
