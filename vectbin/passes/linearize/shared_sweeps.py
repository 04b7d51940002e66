"""Let the two arms of a secret branch share a sweep where both look into one table.

Each arm only computes its address. The paths then meet, for one load at the address that the real one chose. If the
arms differ after their loads, they part again, and take the value from the stack.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from iced_x86 import Code, Instruction, MemoryOperand, Mnemonic, Register

from vectbin.analysis.domain import roots
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import NUMBER
from vectbin.ir import clone_ids, encode, registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import signed
from vectbin.ir.structure import EXIT
from vectbin.passes.linearize import reencode
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.inline import Inliner
from vectbin.passes.linearize.region import NOP, Region
from vectbin.passes.linearize.substitutes import on_stack

_SPILL, _VALUE = -160, -168
"""Below the red zone and the inliner's slots. Until it is loaded, the value's slot tells the arms apart."""
_WORTH_PARTING = 255
"""The least span of a table whose sweep costs more than a second branch."""
_JUMP_IF_EQUAL = b"\x74\0"
_FETCHES = {1: Code.MOVZX_R32_RM8, 2: Code.MOVZX_R32_RM16, 4: Code.MOV_R32_RM32, 8: Code.MOV_R64_RM64}


class _Arm(NamedTuple):
    """The blocks that only one edge of a branch leads to, up to the next branch or meeting."""

    blocks: list[Block]

    @property
    def operations(self) -> list[Operation]:
        return [operation for block in self.blocks for operation in block.operations]

    def after(self, load: Operation) -> list[Operation]:
        rest = self.operations[self.operations.index(load) + 1 :]
        return [op for op in rest if op.flow is not Flow.JUMP and op.instruction.mnemonic != Mnemonic.NOP]


def with_shared_sweeps(region: Region, facts: Facts, inliner: Inliner, live: Mapping[int, int]) -> Region:
    """A changed copy of a region that `facts` and `live` are about."""
    changed = replace(region, blocks={at: copy(block) for at, block in region.blocks.items()}, swept_with={})
    sharing, pending = _Sharing(changed, facts, inliner, live), sorted(facts.secret & region.blocks.keys())
    while pending:
        pending += sharing.share(changed.blocks[pending.pop()])
    return changed


def keeps_public(old: Facts, new: Facts, inliner: Inliner) -> bool:
    """Whether no more is secret than before. Arms that meet early may bring different counters or pointers."""
    return _secrets(new, inliner) <= _secrets(old, inliner)


def _secrets(facts: Facts, inliner: Inliner) -> set[object]:
    """The sites, and the general registers and stored values that leave the function."""
    found = set[object]()
    for run, secret in facts.views.tainted:
        observed = (leak for leak, labels in run.executor.observed.items() if either(labels) & secret)
        found.update((inliner.origin(at), channel) for at, channel in observed)
        for state in run.arriving(EXIT).values():
            found.update([registers.RAX] if either(run.machine.get(state, registers.RAX).labels) & secret else [])
            for root, contents in state.objects.items():
                cells = () if root.is_local else contents.cells(-roots.FAR, roots.FAR)
                found.update((root, cell.start) for cell in cells if either(cell.value.labels) & secret)
    return found


class _Sharing:
    def __init__(self, region: Region, facts: Facts, inliner: Inliner, live: Mapping[int, int]) -> None:
        self._region, self._facts, self._made, self._live = region, facts, inliner.made_for, live

    def share(self, branch: Block) -> list[int]:
        """For the first pair of loads. Returns the block at which the arms part again, if they do."""
        if len(set(branch.successors)) != 2 or branch.ending is not Ending.LOCAL:
            return []
        arms = [self._arm(at) for at in branch.successors]
        for pair in ((one, other) for one in self._lookups(arms[0]) for other in self._lookups(arms[1])):
            span = self._common_span(*pair)
            if span is not None and self._end_alike(arms, pair):
                self._join(arms, pair)
                return []
            uses_flags = any(self._live[load.address] & registers.FLAGS for load in pair)
            if span is not None and span >= _WORTH_PARTING and not uses_flags:
                return [self._join_and_part(pair, branch)]
        return []

    def _arm(self, at: int) -> _Arm:
        region, blocks = self._region, list[Block]()
        while (block := region.blocks.get(at)) and block.ending is Ending.LOCAL and len(block.successors) == 1:
            entries = sum(other.successors.count(at) for other in region.blocks.values())
            if entries > 1 or at == region.entry or at in region.tails:
                break
            blocks.append(block)
            at = block.successors[0]
        return _Arm(blocks)

    def _lookups(self, arm: _Arm) -> Iterator[Operation]:
        for operation in arm.operations:
            if (operation.address, "load") in self._facts.leaks and reencode.has_movable_operand(operation):
                use = operation.access.memory[0]
                if use.size in _FETCHES and not use.writes and not operation.access.writes >> registers.RSP & 1:
                    yield operation

    def _common_span(self, one: Operation, other: Operation) -> int | None:
        """None unless they are alike, at one depth of the stack, and one sweep is shorter than two."""
        facts, size = self._facts, one.access.memory[0].size
        first, second = (facts.address(op, op.access.memory[0], real=True).parts for op in (one, other))
        stacks = {facts.register(op.address, registers.RSP).place for op in (one, other)}
        if size != other.access.memory[0].size or len(stacks) > 1 or None in stacks or {len(first), len(second)} != {1}:
            return None
        ((root, a),), ((other_root, b),) = first, second
        span = roots.spread(a, b).span
        is_shorter = roots.is_bounded(a) and roots.is_bounded(b) and span <= a.span + b.span + size
        return span if root == other_root and root is not NUMBER and is_shorter else None

    def _end_alike(self, arms: list[_Arm], pair: tuple[Operation, Operation]) -> bool:
        """Whether both load the same register, and the first arm's code can stand for the second's from there."""
        if any(_target(load) is None for load in pair) or len({_through(x, registers.RAX, 0) for x in pair}) > 1:
            return False
        first, second = (arm.after(load) for arm, load in zip(arms, pair, strict=True))
        if [op.raw for op in first] != [op.raw for op in second]:
            return False
        special = {at for at, _ in self._facts.leaks}.union(self._region.calls, self._region.saves)
        is_plain = not any(op.instruction.is_ip_rel_memory_operand or op.address in special for op in first + second)
        return is_plain and arms[0].blocks[-1].successors == arms[1].blocks[-1].successors

    def _join(self, arms: list[_Arm], pair: tuple[Operation, Operation]) -> None:
        target = _target(pair[0])
        assert target is not None
        load = self._made(pair[0], _through(pair[0], target, 0))
        pointers = [self._made(old, _address_into(old, target)) for old in pair]
        self._cut(pair[0], [pointers[0]], load.address, [load])
        self._cut(pair[1], [pointers[1]], load.address, [])
        for block in arms[1].blocks[[pointers[1] in x.operations for x in arms[1].blocks].index(True) + 1 :]:
            del self._region.blocks[block.address]
        self._region.swept_with |= {op.address: load.address for op in (*pair, *pointers, load)}

    def _join_and_part(self, pair: tuple[Operation, Operation], branch: Block) -> int:
        size, wide = pair[0].access.memory[0].size, Register.R11
        into = wide if size == 8 else Register.R11D
        meeting = (
            Instruction.create_reg_mem(_FETCHES[size], into, MemoryOperand(wide)),
            Instruction.create_mem_i32(Code.CMP_RM64_IMM8, on_stack(_VALUE), 0),
            Instruction.create_mem_reg(Code.MOV_RM64_R64, on_stack(_VALUE), wide),
            Instruction.create_reg_mem(Code.MOV_R64_RM64, wide, on_stack(_SPILL)),
        )
        made = [self._made(pair[0], encode.encode(instruction)) for instruction in meeting]
        start, jump = made[0].address, self._made(branch.operations[-1], _JUMP_IF_EQUAL)
        users = [self._made(old, _through(old, registers.RSP, _VALUE)) for old in pair]
        self._region.blocks[start] = Block(start, [*made, jump], Ending.LOCAL, tuple(op.address for op in users))
        for number, (old, user) in enumerate(zip(pair, users, strict=True)):
            leaving = (
                encode.encode(Instruction.create_mem_reg(Code.MOV_RM64_R64, on_stack(_SPILL), wide)),
                _address_into(old, registers.R11),
                encode.encode(Instruction.create_mem_i32(Code.MOV_RM64_IMM32, on_stack(_VALUE), number)),
            )
            added = [self._made(old, code) for code in leaving]
            self._cut(old, added, start, [user])
            made += added
        self._region.swept_with |= {op.address: start for op in (*pair, *made, *users)}
        return start

    def _cut(self, load: Operation, last: list[Operation], to: int, first: list[Operation]) -> None:
        """The load's block ends in `last` instead, and goes `to` another. With a `first`, the rest becomes a block."""
        blocks = self._region.blocks
        block = next(block for block in blocks.values() if load in block.operations)
        position = block.operations.index(load)
        if first:
            rest = first + block.operations[position + 1 :]
            blocks[first[0].address] = replace(block, address=first[0].address, operations=rest)
        if position == 0:  # a block goes by the address of its first instruction
            last = [clone_ids.rekeyed(Operation(load.instruction.ip, NOP), clone_ids.instance_of(load.address)), *last]
        block.operations, block.successors = block.operations[:position] + last, (to,)


def _target(load: Operation) -> int | None:
    """The general register that it only fills, all of it."""
    fields = registers.fields(load.instruction.op0_register)
    is_whole = load.instruction.mnemonic in reencode.PLAIN_LOADS and fields and fields[0].location in registers.GENERAL
    return fields[0].location if is_whole and fields[0].width >= 32 else None


def _through(load: Operation, base: int, offset: int) -> bytes:
    return encode.encode(encode.with_address(load.instruction, base, offset))


def _address_into(load: Operation, location: int) -> bytes:
    old = load.instruction
    place = MemoryOperand(
        old.memory_base, old.memory_index, old.memory_index_scale, signed(old.memory_displacement, 64), 1
    )
    return encode.encode(Instruction.create_reg_mem(Code.LEA_R64_M, registers.general_register(location), place))
