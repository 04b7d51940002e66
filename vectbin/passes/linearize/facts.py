"""What holds in a function's regions on the real path, what holds on decoy paths too, and what is secret there."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.remainders import run_with_remainders
from vectbin.analysis.bounds.run_time.extent import RunTimeExtents
from vectbin.analysis.domain.labels import Labels, Source, either, union
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import Root, is_bounded
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interp.contracts import Signature, pointers_of
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.summary import FollowedCall
from vectbin.codegen.outcomes import Leak
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Operation
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.linearize.inline import Inliner
from vectbin.passes.linearize.region import Region

_STEERED: tuple[Channel, ...] = ("load", "store", "branch")
_DIRECT: tuple[Channel, ...] = (*_STEERED, "division")

Found = Container[tuple[int, int, Channel]]
"""The findings, by function, address and channel."""


@dataclass
class Invariants:
    """What the proofs about loops show to hold before their blocks and instructions."""

    real: dict[int, State] = field(default_factory=dict)
    decoy: dict[int, State] = field(default_factory=dict)
    """On any path."""


class Facts:
    def __init__(
        self,
        function: Function,
        regions: Collection[Region],
        contexts: Contexts,
        inliner: Inliner,
        found: Found,
        vet: Callable[[StrictRun], None],
        fruitless: list[int],
    ) -> None:
        """`function` is the host with the regions' clones. Raises OverBudget.

        `vet` sees the cheapest run, and may raise before the others are made.
        """
        self.function, self.starts = function, [region.start for region in regions]
        self.fruitless = fruitless
        """The loops of tangled regions that this run has searched in vain."""
        self.calls = {call for region in regions for call in region.calls}
        summarizer = contexts.analysis.summarizer
        self.limits, self._contexts = contexts.limits, contexts
        self._likely_states: dict[int, State] = {}
        saves = {push for region in regions for push in region.saves}
        self._settle = partial(summarizer.strict_runs.settled, function, saves)
        self.real = run_with_remainders(self._settle)
        vet(self.real)
        self.views = contexts.views_beside(self.real)
        self.reread = {at for region in regions for at in self._reread(region)}
        """The loads that would be public, but for a store on another path. It happens or not, as a secret decides."""
        if self.reread:
            self.views = contexts.views_beside(self.real, self.reread)
            self._likely_states.clear()
            del self.steering_loads
        self.run_time = RunTimeExtents(self.views, summarizer.policy)
        self.leaks = {leak for region in regions for leak in self._leaks(region, inliner, found)}
        """In the regions. A division or a call needs a stub there even if it is public, so that it cannot fault."""
        blocks = [(region, block) for region in regions for block in region.blocks.values()]
        places = ((op.address, channel) for _, block in blocks for op in block.operations for channel in _DIRECT)
        self.cleared = [
            leak for leak in places if (*inliner.origin(leak[0]), leak[1]) in found and leak not in self.leaks
        ]
        """Sites of the original that are public in their clones."""
        self.unlisted = {at for at, channel in self.leaks if (*inliner.origin(at), channel) not in found}
        """The instructions among those that are no sites of the original, so that no report names them."""
        self.has_new_secrets = bool(self.reread) or any(region.meets_clones for region in regions)
        """Whether such sites may have been made by predicates."""
        self.secret = {block.address for _, block in blocks if (block.operations[-1].address, "branch") in self.leaks}
        """The blocks that end in a secret branch."""
        aborting = {block.address for region, block in blocks if region.aborts.keys() & block.successors}
        self.decoy = run_with_remainders(partial(self._settle, self.secret | aborting))
        """A decoy's state is that of some path on which the public branches went their own way."""
        self.decoy_states = _States(self.decoy, function.blocks)
        self._cloned = [block.address for _, block in blocks]
        self.real_states = _States(self.real, self._cloned)
        repeats = (op for _, block in blocks for op in block.operations if op.is_repeat and not self._is_fixed(op))
        self.leaks |= {(operation.address, "store") for operation in repeats}

    def strengthen(self, invariants: Invariants) -> None:
        """Run again if more is known than last time. Raises OverBudget."""
        if invariants.decoy != self.decoy.invariants:
            self.decoy = self._settle(self.decoy.ignored, invariants=invariants.decoy)
            self.decoy_states = _States(self.decoy, self.function.blocks)
        if invariants.decoy | invariants.real != self.real.invariants:
            self.real = self._settle(invariants=invariants.decoy | invariants.real)
            self.views = self.views._replace(strict=self.real)
            self.real_states = _States(self.real, self._cloned)

    def address(self, operation: Operation, use: MemoryUse, real: bool = False) -> Value:
        run, states = (self.real, self.real_states) if real else (self.decoy, self.decoy_states)
        return run.executor.evaluate(use.address, states[operation.address])

    def likely_address(self, operation: Operation, use: MemoryUse) -> Value:
        """Under the assumptions that taint makes."""
        state = self._likely_state(operation)
        return self.views.tainted[0][0].executor.evaluate(use.address, state) if state else Value(0, 64, ())

    def likely_targets(self, operation: Operation, use: MemoryUse) -> list[Part]:
        """The same, with the file as one object."""
        return self.views.tainted[0][0].machine.memory.targets(self.likely_address(operation, use))

    def likely_register(self, operation: Operation, location: int) -> Value:
        state = self._likely_state(operation)
        return self.views.tainted[0][0].machine.get(state, location) if state else Value(0, 64, ())

    def _likely_state(self, operation: Operation) -> State | None:
        run, block = self.views.tainted[0][0], self.function.block_of[operation.address]
        if operation.address not in self._likely_states and block.address in run.entering:
            self._likely_states |= {other.address: state for other, state in run.replay(block)}
        return self._likely_states.get(operation.address)

    @cached_property
    def steering_loads(self) -> set[int]:
        """The public loads on which a public branch or address depends, but for those of slots. Raises OverBudget."""
        model, function = self.views.tainted[0][0], self.function
        probe = Interpreter(function, Memory(model.machine.memory.constants, Labels()), model.caller.summaries)
        marks, steering = probe.machine.memory.input_loads, 0
        for block in (function.blocks[at] for at in sorted(model.entering)):
            public = self.public_loads(block)
            for operation in (op for op in block.operations if op.address in public):
                if not all(self.likely_address(operation, use).slot for use in operation.access.memory):
                    marks[operation.address] = probe.machine.memory.labels.of(Source("stream", stop=operation.address))
        probe.run()
        for (at, channel), labels in probe.executor.observed.items():
            seen = (either(run.executor.observed.get((at, channel), 0)) & secret for run, secret in self.views.tainted)
            may_abort = at in function.block_of and function.structure.no_return & {*function.block_of[at].successors}
            if channel in _STEERED and not any(seen) and not (channel == "branch" and may_abort):
                steering |= either(labels)
        for call in probe.caller.calls.values():
            if call.address in function.block_of and function.block_of[call.address].contract:
                steering |= either(union(mine for _, mine in self._public_inputs(call)))
        return {at for at, mark in marks.items() if mark & steering}

    def signature(self, at: int, masked: Container[Root]) -> Signature:
        """For the clone that is called there. It loads from the `masked` arguments only on the real path."""
        pointers = self._pointers(at)
        calls = ((run, secret, call) for run, secret in self.views.tainted for call in run.caller.calls.values())
        return frozenset(
            source
            for run, secret, call in calls
            for source, mine in (self._public_inputs(call) if call.address == at else ())
            if source.root in masked
            or either(mine) & (secret if source in pointers else self._contexts.by_predicates(run))
        )

    def _pointers(self, call: int) -> set[Source]:
        contract = self.function.block_of[call].contract
        return pointers_of(contract) if contract else set()

    def _public_inputs(self, call: FollowedCall) -> Iterator[tuple[Source, int]]:
        """Those that a clone takes for public and shows to an observer, with the labels that it is passed there."""
        public = call.callee.relevant & ~self._contexts.analysis.secrets.labels.get(call.callee, 0)
        public |= call.callee.relevant & union(map(call.callee.labels.existing, self._pointers(call.address)))
        return ((source, call.passed.get(bit, 0)) for bit, source in call.callee.labels.among(public))

    def register(self, at: int, location: int) -> Value:
        return self.decoy.machine.get(self.decoy_states[at], location)

    def stack(self, at: int, root: Root | None = None) -> tuple[Root, int]:
        """The stack pointer before an instruction. Raises Refusal unless it is a known offset, from `root` if given."""
        place = self.register(at, registers.RSP).place
        if place is None or root not in (None, place[0]):
            raise Refusal(Reason.VARIABLE_FRAME)
        return place

    def public_loads(self, block: Block) -> set[int]:
        """The instructions that load something which is public in every context."""
        found = {operation.address for operation in block.operations if operation.semantics.loads}
        for run, secret in self.views.tainted if found else ():
            for operation, state in run.replay(block) if block.address in run.entering else ():
                if any(either(value.labels) & secret for value in run.loaded(operation, state)):
                    found.discard(operation.address)
        return found

    def _reread(self, region: Region) -> Iterator[int]:
        """A store at a fixed place gets a shadow instead, and one to the stack is undone for the other paths."""
        uses = [(op, use) for op in region.operations() for use in op.access.memory]
        stores = [(op, use) for op, use in uses if use.writes and not self.likely_address(op, use).place]
        targets = ((op, *part, use.size) for op, use in stores for part in self.likely_targets(op, use))
        stored = [(op, root, at, size) for op, root, at, size in targets if is_bounded(at) and not root.is_local]
        structure, block_of = self.function.structure, self.function.block_of
        for load, use in ((op, use) for op, use in uses if use.reads and stored):
            block = block_of[load.address]
            is_hit = any(
                root == other
                and reach.low < offsets.high + use.size
                and offsets.low < reach.high + size
                and block.address not in structure.dominators(block_of[store.address].address)
                for other, offsets in self.likely_targets(load, use)
                for store, root, reach, size in stored
            )
            if is_hit and load.address in self.public_loads(block) and load.address in self.steering_loads:
                yield load.address

    def _is_fixed(self, repeat: Operation) -> bool:
        """Whether a string instruction always fills the same bytes of the stack, from the stack or from the file."""
        addresses = [(use, self.address(repeat, use)) for use in repeat.access.memory]
        known = all(x.slot or (x.file_address is not None and not use.writes) for use, x in addresses)
        return known and self.register(repeat.address, registers.RCX).number.exact

    def _leaks(self, region: Region, inliner: Inliner, found: Found) -> Iterator[Leak]:
        """Both analyses err on the side of secrecy, but only this one has followed a recursion, or knows of clones."""
        inside = {operation.address for operation in region.operations()}
        for run, secret in self.views.tainted:
            for (at, channel), labels in run.executor.observed.items():
                if at not in inside or not either(labels) & secret or channel == "call":
                    continue
                is_new = either(labels) & self._contexts.by_predicates(run) or at in region.byte_loops
                if is_new or region.recursive or at in region.choices or (*inliner.origin(at), channel) in found:
                    yield at, channel
        for block in region.blocks.values():
            yield from ((op.address, "division") for op in block.operations if is_integer_division(op))
        yield from ((block.operations[-1].address, "call") for block in region.stand_ins())
        if region.is_clone:
            yield region.entry, "branch"


class _States(Mapping[int, State]):
    """Before the blocks that were reached, and before their instructions. Those are found only when asked for."""

    def __init__(self, run: StrictRun, blocks: Collection[int]) -> None:
        reached = {at: run.function.blocks[at] for at in blocks if at in run.entering}
        self._holders = {op.address: block for block in reached.values() for op in block.operations} | reached
        self._run, self._found = run, {at: run.entering[at] for at in reached}

    def __getitem__(self, at: int) -> State:
        if at not in self._found:
            for operation, state in self._run.replay(self._holders[at]):
                self._found.setdefault(operation.address, state)
        return self._found[at]

    def __contains__(self, at: object) -> bool:
        return at in self._holders

    def __iter__(self) -> Iterator[int]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)
