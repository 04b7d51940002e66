"""Follow a loop or a block step by step, for as long as its path is certain, to see what it accesses."""

from collections.abc import Collection, Iterator, Sequence

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds import exhaustive
from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import FRAME, GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import StrictMemory
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.structure import Loop

_MAX_STEPS = 40_000
_WORD = 8
"""GCC rounds the target of a `rep stos` or `rep movs` to this, and makes the ends with plain stores."""
_EQUAL, _SIGN = 2, 4
"""Conditions, without the bit that negates them."""
_UNSIGNED = (1, _EQUAL, 3)

FootprintStep = tuple[Block, Operation, State]


def normalised(root: Root, start: int, stop: int) -> tuple[Root, int, int]:
    """With the file as one object."""
    return (
        (GLOBALS, root.key + start, root.key + stop) if root.kind in (Kind.IMAGE, Kind.FIXED) else (root, start, stop)
    )


def stretches(run: Interpreter, heads: Collection[int]) -> Iterator[tuple[int, frozenset[int], list[State]]]:
    """Those that start at one of `heads`: the start, the blocks, and the states in which they can be entered."""
    for head in sorted(heads):
        if any(operation.instruction.has_rep_prefix for operation in run.function.blocks[head].operations):
            yield head, frozenset([head]), [run.entering[head]]
    pending = list(run.structure.order)
    for loop in (item for item in pending if isinstance(item, Loop)):
        pending += loop.body
        sources = (source for at in loop.blocks - {loop.head} for source in run.structure.predecessors[at])
        if loop.head in heads and loop.head != run.function.address and loop.blocks.issuperset(sources):
            states = [state for source, state in run.arriving(loop.head).items() if source not in loop.blocks]
            yield from [(loop.head, loop.blocks, states)] if states else ()


def footprint_runs(
    run: Interpreter, head: int, inside: Collection[int], states: Sequence[State], root: Root
) -> Iterator[Iterator[FootprintStep]]:
    """Every real run of the stretch starts as one of these does."""
    operations = (operation for at in inside for operation in run.function.blocks[at].operations)
    for skew in range(_WORD if any(map(_rounds_down, operations)) else 1):
        yield from (_FootprintRun(run, root, skew).steps(head, inside, state.copy()) for state in states)


class _FootprintRun:
    def __init__(self, run: Interpreter, root: Root, skew: int) -> None:
        """`root` is taken to lie `skew` bytes past a word."""
        self.run, self.root, self.skew = run, root, skew
        self.executor = Executor(run.machine)
        self._cut: tuple[Value, int] | None = None
        """The latest copy of the low half of an address, and that address's offset from `root`."""

    def steps(self, at: int | None, inside: Collection[int], state: State) -> Iterator[FootprintStep]:
        """Each state holds only until the next step is asked for."""
        taken = 0
        while at is not None and at in inside and taken < _MAX_STEPS:
            block = self.run.function.blocks[at]
            for operation in block.operations:
                if operation.flow not in (Flow.NEXT, Flow.BRANCH, Flow.JUMP):
                    return
                yield block, operation, state
                if operation.instruction.is_string_instruction:
                    return
                self._step(operation, state)
            taken += len(block.operations) + 1
            at = _successor(block, state) or self._past_arms(block, inside, state)

    def _past_arms(self, block: Block, inside: Collection[int], state: State) -> int | None:
        """Where the paths of an uncertain branch meet, if they change only registers. Those become unknown."""
        region = self.run.structure.regions.get(block.address)
        if region is None or region.cycle or not region.blocks.issubset(inside):
            return None
        operations = [
            operation for at in sorted(region.blocks) for operation in self.run.function.blocks[at].operations
        ]
        for operation in operations:
            stores = any(use.writes for use in operation.access.memory) or operation.access.writes >> registers.RSP & 1
            if stores or operation.flow not in (Flow.NEXT, Flow.BRANCH, Flow.JUMP):
                return None
        for operation in operations:
            state.registers |= dict.fromkeys(registers.members(operation.access.writes), values.unknown(0, 64))
        state.compared = None
        StrictMemory.expose(state.objects, values.pointer(0, FRAME))  # an arm may have taken an address in it
        return self.run.structure.post_dominators.get(block.address)

    def _step(self, operation: Operation, state: State) -> None:
        """Abstract values lose track of rounding and of a difference in 32 bits, so those are done here."""
        instruction, known = operation.instruction, None
        names = [
            instruction.op_register(n) for n in range(instruction.op_count) if instruction.op_kind(n) == OpKind.REGISTER
        ]
        fields = [field for name in names for field in registers.fields(name) if field.location in registers.GENERAL]
        held = [self.run.machine.get(state, field.location) for field in fields]
        places = [_place(value) for value in held]
        offsets = [place[1] for place in places if place and place[0] == self.root]
        is_narrow = len(fields) == 2 and fields[0].width == 32
        if is_narrow and self._cut and self._cut[0] is held[0]:
            offsets.insert(0, self._cut[1])
        if _rounds_down(operation) and offsets:
            rounded = offsets[0] - (offsets[0] + self.skew) % _WORD
            known = values.pointer(0, self.root, Range(rounded, rounded, 0))
        elif instruction.mnemonic == Mnemonic.SUB and len(offsets) == 2 and is_narrow:
            known = values.number(0, 64, intervals.exactly((offsets[0] - offsets[1]) % (1 << 32), 64))
        self.executor.step(operation, state)
        if known is not None:
            self.executor.write(state, operation.address, registers.Field(fields[0].location), known)
        if instruction.mnemonic == Mnemonic.MOV and is_narrow and places[1] and places[1][0] == self.root:
            self._cut = self.run.machine.get(state, fields[0].location), places[1][1]


def _rounds_down(operation: Operation) -> bool:
    instruction = operation.instruction
    is_mask = instruction.mnemonic == Mnemonic.AND and instruction.op1_kind == OpKind.IMMEDIATE8TO64
    return bool(is_mask and instruction.immediate(1) == (1 << 64) - _WORD)


def _place(value: Value) -> tuple[Root, int] | None:
    return normalised(value.place[0], value.place[1], 0)[:2] if value.place else None


def _successor(block: Block, state: State) -> int | None:
    """None unless it is certain."""
    if block.may_trap:
        return None
    if block.ending is not Ending.LOCAL or len(block.successors) < 2:
        return block.successors[0] if block.ending is Ending.LOCAL and block.successors else None
    condition, compared = block.operations[-1].semantics.control, state.compared
    if condition is None or condition.op != "condition" or compared is None:
        return None
    left, right, width = _place(compared.left), _place(compared.right), compared.left.width
    if left is None or right is None or left[0] != right[0]:
        return None
    kind, middle = condition.value >> 1, 0 if left[0] is NUMBER else 1 << width - 1
    if (compared.result_only and kind not in (_EQUAL, _SIGN)) or (middle and kind not in _UNSIGNED):
        return None
    sides = ((offset + middle) % (1 << width) for _, offset in (left, right))
    return block.successors[0 if exhaustive.holds(condition.value, next(sides), next(sides), width) else 1]
