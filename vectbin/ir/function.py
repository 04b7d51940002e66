"""The function form: blocks of operations and the edges between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from iced_x86 import Mnemonic

from vectbin.ir import clone_ids
from vectbin.ir.contract import Contract
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import EXIT, Structure


class Ending(Enum):
    """How control leaves a block."""

    LOCAL = auto()
    """By a branch, a jump or falling through, to its successors."""
    CALL = auto()
    TAIL_CALL = auto()
    """Into another function, which returns in this one's place."""
    INDIRECT_JUMP = auto()
    """To a successor, or to somewhere that only the analysis can tell."""
    RETURN = auto()
    TRAP = auto()
    UNDECODABLE = auto()


class CallResult(Enum):
    """The best that can come of a call."""

    RETURNS = auto()
    LEAVES = auto()
    """It never returns but is ordinary behaviour: `exit`, `longjmp`, a throw, a loop without end."""
    ABORTS = auto()


@dataclass(frozen=True)
class Callee:
    """A function of this file, or an import."""

    address: int | None = None
    name: str | None = None
    is_fixed: bool = field(default=False, compare=False)
    """It is reached through a slot, but one that no other module can fill."""
    contract: Contract | None = None
    """In a function whose regions call clones, what the call does, if that was found."""
    is_predicated: bool = False
    """Whether the call is of its clone."""


@dataclass(eq=False)
class Block:
    address: int
    operations: list[Operation]
    """Empty for the stand-in that a jump to another function leads to."""
    ending: Ending
    successors: tuple[int, ...] = ()
    """For a conditional branch: the target, then the next instruction."""
    callee: Callee | None = None
    outcome: CallResult = CallResult.RETURNS
    landing_pad: int | None = None
    """Where an exception goes: from the block's call, or else from its only instruction, before that has any effect."""
    pushed: int = 0
    """The bytes of arguments that the unwinder pops on the way there."""

    @property
    def may_trap(self) -> bool:
        """Whether it is an instruction other than a call that has a handler."""
        return self.landing_pad is not None and self.ending is not Ending.CALL

    @property
    def contract(self) -> Contract | None:
        return self.callee.contract if self.callee else None

    may_leave: bool = False
    """Only an abort follows its call, but the callee may leave by `longjmp` or an exception instead."""

    @property
    def edges(self) -> tuple[int, ...]:
        return self.successors if self.landing_pad is None else (*self.successors, self.landing_pad)

    @property
    def may_exit(self) -> bool:
        """Whether the function can end here without aborting."""
        if self.ending in (Ending.CALL, Ending.TAIL_CALL):
            return self.may_leave or (not self.successors and self.outcome is not CallResult.ABORTS)
        return not self.successors and self.ending is not Ending.TRAP


@dataclass(eq=False)
class Function:
    address: int
    name: str
    blocks: dict[int, Block] = field(repr=False)
    tails: dict[int, int] = field(default_factory=dict, repr=False)
    """Blocks past a loop's exit that count as part of it, with the loop's head. The structure has an edge for each."""

    def operations(self) -> Iterator[Operation]:
        for block in self.blocks.values():
            yield from block.operations

    def clone(self, number: int) -> "Function":
        """The same blocks behind an entry of its own, so that it can be rewritten and linked beside the others."""
        start = clone_ids.rekeyed(Operation(self.address, b"\xeb\0"), number)
        start.target = self.address
        first = Block(start.address, [start], Ending.LOCAL, (self.address,))
        return Function(first.address, self.name, {first.address: first, **self.blocks})

    @cached_property
    def structure(self) -> Structure:
        edges = {at: block.edges + (EXIT,) * block.may_exit for at, block in self.blocks.items()}
        return Structure(self.address, edges | {at: (*edges[at], head) for at, head in self.tails.items()})

    @cached_property
    def block_of(self) -> dict[int, Block]:
        """By the address of each operation."""
        return self.blocks | {op.address: block for block in self.blocks.values() for op in block.operations}

    @cached_property
    def sets_direction(self) -> bool:
        """Whether a string instruction may run backwards."""
        return any(operation.instruction.mnemonic == Mnemonic.STD for operation in self.operations())

    @cached_property
    def outcome(self) -> CallResult:
        endings = {
            CallResult.LEAVES if block.ending is Ending.CALL else block.outcome
            for block in self.blocks.values()
            if block.may_exit
        }
        if endings:
            return min(endings, key=lambda outcome: outcome.value)
        return CallResult.LEAVES if self.structure.endless else CallResult.ABORTS

    def operation_at(self, address: int) -> Operation | None:
        block = self.block_of.get(address)
        return next((op for op in block.operations if op.address == address), None) if block else None
