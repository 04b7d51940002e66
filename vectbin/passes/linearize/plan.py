"""What is settled about a region for every target alike: its frame, the order of its blocks, and its loops' bounds."""

from collections.abc import Callable, Container, Mapping, Set
from typing import TypeVar

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.switch_cases import reachable_cases
from vectbin.analysis.domain.roots import Kind
from vectbin.codegen.outcomes import Assumed, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf import bindings
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.passes.linearize import loops
from vectbin.passes.linearize.facts import Facts, Invariants
from vectbin.passes.linearize.frame import Frame
from vectbin.passes.linearize.region import OTHERWISE, Region
from vectbin.passes.linearize.schedule import Schedule
from vectbin.passes.linearize.witnesses import Witnesses
from vectbin.policy.model import Policy
from vectbin.results import assumptions

_CHANGE_MODES = {getattr(Mnemonic, name) for name in ("STD", "LDMXCSR", "VLDMXCSR", "WRFSBASE", "WRGSBASE", "WRPKRU")}
_ENDS = {
    "public": "its public exit",
    "proven": "its proven bound of {} iterations",
    "array": "the end of the frame that it walks, in {} iterations",
    "computed": "a bound that is computed from public values",
    "declared": "its declared bound of {} iterations",
    "learned": "a bound learned at run time",
}


T = TypeVar("T")
R = TypeVar("R")


class RegionsRefused(Exception):
    def __init__(self, refusals: dict[int, Refusal]) -> None:
        self.refusals = refusals
        """By the start of each."""


def each_region(regions: Mapping[int, T], do: Callable[[T], R]) -> list[R]:
    """All are tried, so that the next attempt can do without all that are refused. Raises RegionsRefused."""
    done, refusals = [], {}
    for start, region in regions.items():
        try:
            done.append(do(region))
        except Refusal as refusal:
            refusals[start] = refusal
    if refusals:
        raise RegionsRefused(refusals)
    return done


class RegionPlan:
    def __init__(self, facts: Facts, region: Region, policy: Policy, invariants: Invariants) -> None:
        """Raises Refusal."""
        self.facts, self.region = facts, region
        self._compared: set[int] = set()
        """The interposable functions whose addresses a pointer is compared with."""
        for block in region.targets:
            self._check_targets(region.blocks[block])
        program = facts.real.caller.program
        self.assumed: set[Assumed] = {(assumptions.NOT_INTERPOSED, program.name(at)) for at in region.interposable}
        self.slots: dict[bindings.Binding, int] = {}
        """The inlined function that each of these slots must be bound to."""
        for function in sorted(region.interposable):
            if not (slots := bindings.slots_of(program.image, function, as_call=function not in self._compared)):
                raise Refusal(Reason.INTERPOSABLE, name=program.name(function))
            self.slots |= dict.fromkeys(slots, function)
        self.frame = Frame(facts, region)
        self.schedule = Schedule(region, facts.secret)
        # The callee itself cannot be called under the region's stack pointer, only a stand-in or a clone.
        calls = {at for at, block in region.blocks.items() if block.ending is Ending.CALL}
        self.predicated = self.schedule.predicated | calls
        self.operations = [operation for at in sorted(self.predicated) for operation in region.blocks[at].operations]
        """Those that decoys run."""
        for operation in self.operations:
            _check_instruction(operation)
        self.bounds = loops.bounds(facts, self.schedule, policy, invariants)
        counts = {head: bound.count for head, bound in self.bounds.items() if bound.kind != "public"}
        self.witnesses = Witnesses(facts, self.schedule, counts)

    def bounds_with(self, computed: Container[int]) -> dict[int, loops.LoopBound]:
        """If these loops have the code that computes theirs."""
        return {head: bound.as_computed() if head in computed else bound for head, bound in self.bounds.items()}

    def outcomes(self, method: str, by_decoys: Set[Assumed], computed: Container[int] = ()) -> dict[int, Outcome]:
        """For its secret branches."""
        bounds = self.bounds_with(computed).values()
        assumed = tuple(sorted(self.assumed.union(by_decoys, *(bound.assumed for bound in bounds))))
        blocks = (self.region.blocks[at] for at in self.facts.secret & self.region.blocks.keys())
        found: dict[int, Outcome] = {block.operations[-1].address: Replaced(method, assumed) for block in blocks}
        for bound in sorted(bounds, key=lambda bound: list(_ENDS).index(bound.kind)):
            method = "the loop runs to " + _ENDS[bound.kind].format(
                (bound.count or 0) + (bound.kind in ("proven", "array"))
            )
            found |= dict.fromkeys(bound.exits, Replaced(method, assumed, bound.kind, bound.residue))
        return found

    def _check_targets(self, block: Block) -> None:
        run, jump = self.facts.real, block.operations[-1]
        state = self.facts.real_states[jump.address]
        assert jump.semantics.control is not None
        pointer = run.executor.evaluate(jump.semantics.control, state, run.loaded(jump, state))
        proven = run.jumps.proven(block, run.entering[block.address], pointer)
        known = self.region.targets[block.address].keys()
        if OTHERWISE not in known and (proven is None or not proven <= known):
            proven = reachable_cases(self.facts.views, block)
            if proven is None or not proven <= known:
                raise Refusal(Reason.UNPROVEN_TARGETS, at=jump.address)
        self._compared.update(root.key for root, _ in pointer.parts if root.kind is Kind.BOUND)
        self.region.interposable |= self._compared


def _check_instruction(operation: Operation) -> None:
    instruction, access = operation.instruction, operation.access
    if operation.flow is Flow.SYSTEM_CALL:
        raise Refusal(Reason.DECOY_SYSTEM_CALL, at=operation.address)
    atomic = instruction.has_lock_prefix or (instruction.mnemonic == Mnemonic.XCHG and access.memory)
    special = instruction.is_privileged or instruction.mnemonic in _CHANGE_MODES
    if atomic or special or (access.reads | access.writes) >> registers.X87 & 1:
        raise Refusal(Reason.DECOY_INSTRUCTION, at=operation.address)
