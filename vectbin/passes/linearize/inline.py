"""Give a region a private clone of its blocks, with its callees inlined or predicated, so that it has one way in."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from iced_x86 import Code, Mnemonic, OpKind

from vectbin.analysis.interp.contracts import SecretLabels, has_secret_pointer, passed_on
from vectbin.analysis.models.imports import STAND_INS
from vectbin.analysis.models.libc import BlockFunction
from vectbin.cfg.recover import Program
from vectbin.cfg.return_address import tie_to_place
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import clone_ids, registers
from vectbin.ir.contract import Contract
from vectbin.ir.encode import encode, halves
from vectbin.ir.function import Block, Callee, CallResult, Ending, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import EXIT
from vectbin.passes.linearize import substitutes
from vectbin.passes.linearize.epilogues import shared_epilogue
from vectbin.passes.linearize.pointer_splits import Fork
from vectbin.passes.linearize.region import NOP, OTHERWISE, Region
from vectbin.passes.linearize.reshape import join_calls
from vectbin.passes.linearize.substitutes import CALL, ENTER, JUMP, JUMP_IF_ZERO, LEAVE, RETURN, TRAP
from vectbin.passes.memfuncs import byte_loops

_PATCHED = 9
"""A trampoline may overwrite this many bytes of a function, counting its `endbr64`."""
_MAX_PEELED = 4

CLONE_TOP = -16
"""The stack pointer at which a clone enters its callee, which so keeps its alignment."""

Contracts = Callable[[int], Contract | Refusal]


class _Instance(NamedTuple):
    number: int
    function: Function
    resume: int | None
    """The block that it returns to, or None if it returns for the host."""
    stack: tuple[int, ...]
    secrets: SecretLabels
    """In this call, if clones are wanted."""
    fork: "tuple[Callable[[int], bool], _Instance] | None" = None
    """For a path with blocks of its own: whether it ends at a block, and the instance that it then rejoins."""

    @property
    def is_host(self) -> bool:
        return len(self.stack) == 1


class Inliner:
    """For the regions of one host function."""

    def __init__(
        self, program: Program, host: Function, callees: Callable[[int, int], Collection[int]], limit: int
    ) -> None:
        """`callees` gives the functions that a call through a pointer reaches, by function and address.

        `limit` is the most instructions that a region may have.
        """
        self._limit = limit
        self.program, self.host, self._callees = program, host, callees
        self.forks: dict[int, Fork] = {}
        """By their blocks."""
        self.guards_switches = False
        """Whether the host's jumps through a table go on in the old code if they match none of its known entries."""
        self.is_secret_store: Callable[[int, int], bool] = lambda function, address: False
        """One of 16 bytes is cloned as two, which sweeps can take."""
        self.looped: Collection[int] = ()
        """The calls of block functions that become loops."""
        self.contracts: Contracts | None = None
        """If it is set, a callee that has one and is not small is called as a predicated clone."""
        self.secrets: SecretLabels = {}
        """The host's. A callee that is handed a secret pointer is inlined, since only its caller knows the table."""
        self.owners = [host.address]
        """The function of each instance."""

    def origin(self, key: int) -> tuple[int, int]:
        """The function and the address of an instruction."""
        return self.owners[clone_ids.instance_of(key)], clone_ids.address_of(key)

    def clone(self, start: int, end: int, depth: int) -> Region:
        """From block `start` up to `end`. A function is entered `depth` times at most on one path. Raises Refusal."""
        self._begin(start, end, depth)
        self._region.entry = self._visit(self._top, start)
        return self._finish()

    def predicated(self) -> Region:
        """The whole host as a callee, which is skipped if the zero flag is set. Raises Refusal."""
        at = self.host.address
        self._begin(at, EXIT, 1)
        region, top = self._region, self._top._replace(stack=(0,))
        done = self._add([self._made(top, at, LEAVE)], region.landing)
        body = self._add([self._made(top, at, ENTER)], self._inline(top, at, self.host, done, self.secrets))
        region.entry, region.is_clone = self._add([self._made(top, at, JUMP_IF_ZERO)], region.landing, body), True
        return self._finish()

    def _begin(self, start: int, end: int, depth: int) -> None:
        self._region, self._end, self._depth = Region(start), end, depth
        self._without_clones: dict[Function, Refusal] = {}
        self._pending: list[tuple[_Instance, Block]] = []
        self._seen: set[int] = set()
        self._top = self._instance(self.host, None, (), self.secrets)
        self._epilogue = shared_epilogue(self.host, start) if end == EXIT else None
        self._region.landing = self._landing(end)

    def _finish(self) -> Region:
        size = 0
        while self._pending:
            instance, block = self._pending.pop()
            size += len(block.operations) + 1
            if size > self._limit:
                raise self._too_large()
            self._clone(instance, block)
        join_calls(self._region)
        return self._region

    def _too_large(self) -> Refusal:
        if not self._without_clones:
            return Refusal(Reason.LARGE_REGION, limit=self._limit)
        sizes = Counter(self.origin(operation.address)[0] for operation in self._region.operations())
        largest = max(self._without_clones, key=lambda function: sizes[function.address])
        return Refusal(Reason.NO_CLONE, limit=self._limit, name=largest.name, cause=self._without_clones[largest])

    def trap_for(self, region: Region, block: int) -> int:
        """A trap to take the place of one of a region's blocks."""
        self._region = region
        return self._abort(self._top, clone_ids.address_of(block), runs=False)

    def made_for(self, old: Operation, code: bytes) -> Operation:
        """A new instruction, which stands for a cloned one."""
        function, address = self.origin(old.address)
        self.owners.append(function)
        return clone_ids.rekeyed(Operation(address, code), len(self.owners) - 1)

    def _instance(
        self, function: Function, resume: int | None, stack: tuple[int, ...], secrets: SecretLabels
    ) -> _Instance:
        self.owners.append(function.address)
        return _Instance(len(self.owners) - 1, function, resume, (*stack, function.address), secrets)

    def _made(self, instance: _Instance, address: int, code: bytes) -> Operation:
        """A new instruction, which stands for the one at `address`."""
        self.owners.append(instance.function.address)
        return clone_ids.rekeyed(Operation(address, code), len(self.owners) - 1)

    def _add(self, operations: list[Operation], *successors: int) -> int:
        address = operations[0].address
        self._region.blocks[address] = Block(address, operations, Ending.LOCAL, successors)
        return address

    def _landing(self, end: int) -> int:
        blocks = self.host.blocks
        if self._epilogue:
            tail = [self._made(self._top, operation.address, operation.raw) for operation in self._epilogue.tail]
            block = Block(tail[0].address, tail, Ending.RETURN)
        elif end == EXIT:
            last = self._made(self._top, self.host.address, RETURN)
            block = Block(last.address, [last], Ending.RETURN)
        else:
            last = self._made(self._top, end if blocks[end].operations else self.host.address, JUMP)
            last.target = end
            block = Block(last.address, [last], Ending.LOCAL, (end,))
        self._region.ends[block.address] = block
        return block.address

    def _visit(self, instance: _Instance, address: int, source: int | None = None) -> int:
        if instance.is_host and address == self._end:
            return self._region.landing
        while instance.fork and instance.fork[0](address):
            instance = instance.fork[1]
        if peeled := _side_entries(instance.function).get((source, address)):
            instance = self._apart(instance, lambda at: at not in peeled)
        if instance.is_host and (fork := self.forks.get(address)) and fork.start != address:
            instance = self._forked(instance, fork)
        if address in instance.function.structure.no_return:
            return self._abort(instance, address)
        key = clone_ids.key(address, instance.number)
        if key not in self._seen:
            self._seen.add(key)
            self._pending.append((instance, instance.function.blocks[address]))
        return key

    def _forked(self, instance: _Instance, fork: Fork) -> _Instance:
        return self._apart(instance, lambda at: at in (fork.start, fork.end))

    def _apart(self, instance: _Instance, ends_at: Callable[[int], bool]) -> _Instance:
        self.owners.append(instance.function.address)
        return instance._replace(number=len(self.owners) - 1, fork=(ends_at, instance))

    def _as_branch(self, instance: _Instance, block: Block, old: Block) -> None:
        at, fork = old.address, self.forks[old.address]
        code = substitutes.as_branch(old.operations[0].instruction, fork)
        taken, other = (self._visit(self._forked(instance, fork), old.successors[0]) for _ in range(2))
        block.operations = self._in_place(instance, at, code.test)
        other = self._add([self._made(instance, at, code.otherwise)], other) if code.otherwise else other
        block.successors = self._add([self._made(instance, at, code.taken)], taken), other
        self._region.choices.add(block.operations[-1].address)

    def _abort(self, instance: _Instance, address: int, runs: bool = True) -> int:
        trap = self._made(instance, address, TRAP)
        if runs and self.program.operation(address).instruction.mnemonic == Mnemonic.UD2:
            runs = False
        if runs and 0 < address - instance.function.address < _PATCHED:
            raise Refusal(Reason.ABORT_AT_ENTRY)
        self._region.ends[trap.address] = Block(trap.address, [trap], Ending.TRAP)
        self._region.aborts[trap.address] = address if runs else None
        return trap.address

    def _clone(self, instance: _Instance, old: Block) -> None:
        key = clone_ids.key(old.address, instance.number)
        operations = [made for operation in old.operations for made in self._cloned(instance, operation)]
        block = self._region.blocks[key] = Block(key, operations, Ending.LOCAL)
        at = old.operations[-1].address if operations else old.address
        if old.may_trap:
            raise Refusal(Reason.DECOY_HANDLER, at=at)
        if instance.is_host and (fork := self.forks.get(old.address)) and fork.start == old.address:
            self._as_branch(instance, block, old)
            return
        if old.ending is Ending.LOCAL:
            block.successors = tuple(self._visit(instance, to, old.address) for to in old.successors)
            return
        if old.ending is Ending.INDIRECT_JUMP and old.successors:
            ways = {to: self._visit(instance, to) for to in old.successors}
            if instance.is_host and self.guards_switches and self.program.is_switch(at):
                ways[OTHERWISE] = self._abort(instance, at)
            self._dispatch(instance, block, ways)
            return
        if old.ending is Ending.UNDECODABLE or (old.ending is Ending.RETURN and operations[-1].instruction.op_count):
            raise Refusal(Reason.DECOY_INSTRUCTION, at=at)
        if old.ending is Ending.CALL and not old.successors:
            raise Refusal(Reason.DECOY_NO_RETURN, name=self._name(old.callee), at=at)
        resume = self._visit(instance, old.successors[0]) if old.ending is Ending.CALL else None
        if old.ending is not Ending.RETURN and old.callee is None:
            known = sorted(self._callees(instance.function.address, at))
            if not known:
                raise Refusal(Reason.DECOY_POINTER_CALL, at=at)
            self._dispatch(instance, block, {to: self._call(instance, at, Callee(to), resume) for to in known})
            return
        if old.callee is None:
            following = self._return(instance, at)
        else:
            self._region.interposable |= interposable(old)
            following = self._call(instance, at, old.callee, resume)
        operations[-1:] = self._in_place(instance, at, [NOP])
        block.successors = (following,)

    def _cloned(self, instance: _Instance, operation: Operation) -> list[Operation]:
        instruction, at = operation.instruction, operation.address
        if instance.is_host and self._epilogue and at in self._epilogue.substitutes:
            return self._in_place(instance, at, [self._epilogue.substitutes[at]])
        if instruction.code == Code.PUSH_RM64 and instruction.op0_kind == OpKind.MEMORY:
            return self._in_place(instance, at, substitutes.for_push(instruction))
        if self.is_secret_store(instance.function.address, at) and (two := halves(instruction)):
            return self._in_place(instance, at, [encode(half, at) for half in two])
        clone = clone_ids.rekeyed(operation, instance.number)
        if not instance.is_host and operation.address in _saves(instance.function):
            self._region.saves.add(clone.address)
        return [clone]

    def _in_place(self, instance: _Instance, at: int, code: Sequence[bytes]) -> list[Operation]:
        """The first has the key of the instruction that they stand for."""
        first = clone_ids.rekeyed(Operation(at, code[0]), instance.number)
        return [first, *(self._made(instance, at, other) for other in code[1:])]

    def _return(self, instance: _Instance, at: int) -> int:
        if instance.resume is None:
            return self._region.landing
        return self._add([self._made(instance, at, LEAVE)], instance.resume)

    def _call(self, instance: _Instance, at: int, callee: Callee, resume: int | None) -> int:
        """`resume` is None for a tail call."""
        if callee.address is None:
            if callee.name not in STAND_INS:
                raise Refusal(Reason.DECOY_CALL, name=self._name(callee), at=at)
            following = self._return(instance, at) if resume is None else resume
            if at in self.looped and isinstance(model := STAND_INS[callee.name], BlockFunction):
                name = byte_loops.meant_by(self.program.image.own, callee.name)
                return self._byte_loop(instance, at, name, model, following)
            return self._keep_call(instance, at, callee, following)
        if not self.program.image.is_own(callee.address):
            raise Refusal(Reason.DECOY_CALL, name=self._name(callee), at=at)
        function = self.program.function(callee.address)
        if function.outcome is CallResult.LEAVES:
            raise Refusal(Reason.DECOY_NO_RETURN, name=function.name, at=at)
        if tie := tie_to_place(self.program.operation, function):
            raise Refusal(Reason.CALLEE_TIED, name=function.name, at=at, tie=tie)
        if instance.stack.count(function.address) >= self._depth:
            trap = self._abort(instance, at, runs=False)
            self._region.too_deep.add(trap)
            return trap
        contract = self.contracts(function.address) if self.contracts else None
        secrets = passed_on(instance.secrets, at, function.address)
        if isinstance(contract, Refusal):
            self._without_clones[function] = contract
        elif contract and not contract.is_small and not has_secret_pointer(contract, secrets):
            return self._call_clone(instance, at, function, contract, resume)
        return self._inline(instance, at, function, resume, secrets)

    def _byte_loop(self, instance: _Instance, at: int, name: str, model: BlockFunction, following: int) -> int:
        """Only the host's own code can be gone on in."""
        steps = byte_loops.loop_of(model, may_overlap=byte_loops.is_for_overlaps(name) or not instance.is_host)
        made = {label: [self._made(instance, at, code) for code in step.code] for label, step in steps.items()}
        places = {label: operations[0].address for label, operations in made.items()} | {byte_loops.RETURN: following}
        for way in sorted({to for step in steps.values() for to in step.successors} - places.keys()):
            places[way] = self._abort(instance, at, runs=way == byte_loops.ORIGINAL)
        self._region.byte_loops |= {operation.address: name for operations in made.values() for operation in operations}
        entry, *_ = (self._add(made[label], *(places[to] for to in step.successors)) for label, step in steps.items())
        return entry

    def _keep_call(self, instance: _Instance, at: int, callee: Callee, following: int) -> int:
        call = self._made(instance, at, CALL)
        self._region.blocks[call.address] = Block(call.address, [call], Ending.CALL, (following,), callee)
        return call.address

    def _call_clone(
        self, instance: _Instance, at: int, function: Function, contract: Contract, resume: int | None
    ) -> int:
        """A tail call becomes a call with the same alignment."""
        callee = Callee(function.address, contract=contract, is_predicated=True)
        self._region.interposable |= contract.interposable
        if resume is not None:
            return self._keep_call(instance, at, callee, resume)
        following = self._add([self._made(instance, at, LEAVE)], self._return(instance, at))
        return self._add([self._made(instance, at, ENTER)], self._keep_call(instance, at, callee, following))

    def _inline(
        self, instance: _Instance, at: int, function: Function, resume: int | None, secrets: SecretLabels
    ) -> int:
        inner = self._instance(function, instance.resume if resume is None else resume, instance.stack, secrets)
        entering = self._made(instance, at, NOP if resume is None else ENTER)
        if resume is not None:
            self._region.calls[entering.address] = inner.number
        if function.address in instance.stack:
            self._region.recursive.add(entering.address)
        return self._add([entering], self._visit(inner, function.address))

    def _dispatch(self, instance: _Instance, block: Block, targets: dict[int, int]) -> None:
        old = block.operations[-1].instruction
        block.operations[-1:] = self._in_place(instance, old.ip, substitutes.for_transfer(old))
        block.ending, block.successors = Ending.INDIRECT_JUMP, tuple(targets.values())
        self._region.targets[block.address] = targets

    def _name(self, callee: Callee | None) -> str:
        if callee is None:
            return "a pointer"
        return callee.name or "" if callee.address is None else self.program.name(callee.address)


def interposable(block: Block) -> set[int]:
    """The function of the file that a block calls, if another module may replace it."""
    callee, direct = block.callee, block.operations[-1].target if block.operations else block.address
    return {callee.address} if callee and callee.address and callee.address != direct and not callee.is_fixed else set()


@lru_cache(maxsize=256)
def _saves(function: Function) -> set[int]:
    """The first push of each callee-saved register."""
    first: dict[int, int] = {}
    for operation in function.operations():
        if operation.instruction.code == Code.PUSH_R64:
            first.setdefault(registers.fields(operation.instruction.op0_register)[0].location, operation.address)
    return {address for location, address in first.items() if location in registers.CALLEE_SAVED}


@lru_cache(maxsize=256)
def _side_entries(function: Function) -> dict[tuple[int | None, int], frozenset[int]]:
    """The edges into the middle of a small loop, each with the blocks to peel so that the loop has one way in."""
    structure = function.structure
    return {
        (source, at): loop.blocks - {loop.head}
        for loop in structure.loops()
        if len(loop.blocks) <= _MAX_PEELED
        for at in loop.blocks - {loop.head}
        for source in structure.predecessors[at]
        if source not in loop.blocks
    }
