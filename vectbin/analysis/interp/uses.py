"""What a function does with each input, as far as that can show it to be a length or a mode.

Only flows of data count. The result of a comparison is not its operand, whether a branch or a `cmov` takes it.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

from iced_x86 import Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.labels import FEW_VALUES, Labels, direct, indirect, union
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.domain.state import AbstractMachine, Compared, State
from vectbin.analysis.domain.values import Part, Value
from vectbin.ir.function import Ending, Function
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import CALLEE_SAVED, RAX
from vectbin.ir.structure import Loop
from vectbin.ir.x86 import IMMEDIATES

_WHOLE_COUNT = 1 << 16
"""A bound with fewer values than this may be some bits of a key."""
_MERGED_BITS = 2
"""`x == 16 || x == 24` is compiled as `(x & ~8) == 16`."""


class Use(IntEnum):
    WHOLE = 0
    """It moves, offsets or compares a value."""
    SUM = 1
    PIECE = 2
    """It shifts or masks, as code also does to a length."""
    MIX = 3


def _named(*prefixes: str) -> frozenset[int]:
    return frozenset(code for name, code in vars(Mnemonic).items() if name.removeprefix("V").startswith(prefixes))


_MOVES = _named("MOV", "CMOV", "SET", "PUSH", "PUNPCKL", "PINSR", "PSHUFD", "XCHG") - _named("MOVMSK", "MOVBE")
_MOVES |= {getattr(Mnemonic, name) for name in "POP CMP CDQE CWDE CDQ CQO INC DEC NEG NOT OR".split()}  # noqa: SIM905
_SUMS = {Mnemonic.ADD, Mnemonic.SUB, Mnemonic.ADC, Mnemonic.SBB, Mnemonic.LEA, *_named("PADD")}
_PIECES = _named("AND", "TEST", "SHL", "SHR", "SAR", "SAL", "BT")
_classified: dict[bytes, Use] = {}


def _use(operation: Operation) -> Use:
    if operation.raw not in _classified:
        _classified[operation.raw] = _classify(operation.instruction)
    return _classified[operation.raw]


def _classify(instruction: Instruction) -> Use:
    mnemonic = instruction.mnemonic
    if mnemonic == Mnemonic.LEA:
        scales = instruction.memory_index_scale > 1 or instruction.memory_index == instruction.memory_base
        return Use.WHOLE if instruction.memory_index == Register.NONE else Use.PIECE if scales else Use.SUM
    if instruction.op_count == 2 and instruction.op1_kind in IMMEDIATES:
        size = RegisterExt.size(instruction.op0_register) if instruction.op0_kind == OpKind.REGISTER else 4
        number, width = instruction.immediate(1), 8 * size
        ones = (number % (1 << width)).bit_count()
        if mnemonic in (Mnemonic.AND, Mnemonic.TEST, Mnemonic.OR):
            lost = ones if mnemonic == Mnemonic.OR else width - ones
            return Use.WHOLE if lost <= _MERGED_BITS else Use.PIECE
        # A `switch` whose cases are multiples of 4 to 64 starts with a rotation.
        divides = {Mnemonic.ROR: number, Mnemonic.ROL: width - number}.get(mnemonic) in range(2, 7)
        if divides or mnemonic in (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.XOR):
            return Use.WHOLE
    elif mnemonic in (Mnemonic.TEST, Mnemonic.ADD) and instruction.op0_register == instruction.op1_register:
        return Use.WHOLE if mnemonic == Mnemonic.TEST else Use.PIECE
    kinds = ((_MOVES, Use.WHOLE), (_SUMS, Use.SUM), (_PIECES, Use.PIECE))
    return next((use for members, use in kinds if mnemonic in members), Use.MIX)


class UseTracker:
    """Watches one run, and fills in its `InputUses`."""

    def __init__(self, machine: AbstractMachine) -> None:
        self._machine, self._uses = machine, machine.memory.uses
        self._first: dict[int, tuple[Part, ...]] = {}
        self._compared: dict[int, tuple[Value, Value]] = {}
        self._divisors: dict[int, int] = {}
        """The labels of each division that at first only has them from its divisor."""
        self._moving: set[int] = set()
        """The accesses whose address was seen to move, as that of a lookup in a table does not."""

    def computes(self, operation: Operation, labels: int, state: State, loaded: Sequence[Value]) -> None:
        """`labels` are those of the instruction's results, and `state` is the one before it."""
        uses, use = self._uses, _use(operation)
        if operation.semantics.divides:
            dividend = direct(self._machine.get(state, RAX).labels)
            self._divisors.setdefault(operation.address, 0 if dividend else direct(labels))
        if use and direct(labels & ~(uses.mixed if use is Use.MIX else uses.altered)):
            get = self._machine.get
            operands = [values.truncate(get(state, x.location), x.offset + x.width) for x in operation.access.operands]
            wide = values.labels_of(x for x in (*operands, *loaded) if x.number.span > FEW_VALUES)
            labels &= direct(wide | self._machine.memory.labels.of_slots)  # a clobbered slot may hold any value
            uses.computed |= labels
            uses.altered |= labels
            uses.mixed |= labels if use is Use.MIX else 0

    def compares(self, at: int, left: Value, right: Value) -> None:
        self._compared[at] = left, right
        if left.labels and right.labels:
            self._uses.compare(left.labels, right.labels)
            self._uses.compare(right.labels, left.labels)

    def adds(self, a: Value, b: Value) -> None:
        self._uses.add_up(*({root for root, _ in value.pointers} for value in (a, b)))

    def accesses(self, at: int, address: Value) -> None:
        if at not in self._moving and not address.place:
            unbounded = any(root.kind is Kind.INPUT and not roots.is_bounded(reach) for root, reach in address.parts)
            if self._first.setdefault(at, address.parts) != address.parts or unbounded:
                self._moving.add(at)

    def finish(
        self,
        function: Function,
        arriving: Callable[[int], Mapping[int, State]],
        observed: Mapping[tuple[int, Any], int],
        carried: Mapping[int, int],
        walking_calls: Container[int],
    ) -> None:
        """`arriving` gives the states on the edges into a block. `walking_calls` may be passed a moving pointer."""
        uses, labels = self._uses, self._machine.memory.labels
        for (at, channel), shown in observed.items():
            block = function.block_of[at]
            is_switch = block.ending is Ending.INDIRECT_JUMP and bool(block.successors)
            uses.computed |= direct(shown) if channel in ("load", "store", "division") and not is_switch else 0
        for loop in function.structure.loops():
            operations = [operation for at in loop.blocks for operation in function.blocks[at].operations]
            walks = any(op.address in self._moving or op.address in walking_calls for op in operations)
            changed = union(carried.get(op.address, 0) for op in operations if _use(op) > Use.SUM)
            summed = _summed(loop, operations)
            addresses = union(observed.get((op.address, "load"), 0) for op in operations)
            for operation in operations:
                uses.measure(self._wraps(operation.address, addresses), _WHOLE_COUNT)
            for compared in _exits(function, loop, arriving):
                sides = compared[:2]
                counts = any(_is_counter(side, function, loop, arriving(loop.head), changed) for side in sides)
                counts = counts or any(side.vn and side.vn.definition in summed for side in sides)
                if counts and not _has_span(labels, values.labels_of(sides)):
                    # What is on both sides, as a buffer's address is in its cursor and its end, bounds nothing.
                    bounds = direct(sides[0].labels ^ sides[1].labels)
                    if walks and bounds:
                        span = max(_span(side, other) for side, other in (sides, sides[::-1]) if side.labels & bounds)
                        uses.measure(bounds | self._starts(function, bounds, sides[0].labels), span)
                    is_whole = all(side.number.span >= _WHOLE_COUNT for side in sides if side.labels & bounds)
                    uses.counts |= bounds if is_whole else 0

    def _starts(self, function: Function, bounds: int, among: int) -> int:
        """The labels that are subtracted from a bound. A vectorised loop starts from them and runs for the rest."""
        found = 0
        for at, (left, right) in self._compared.items() if direct(among) & ~bounds else ():
            operation = function.operation_at(at)
            if left.labels & bounds and operation and operation.instruction.mnemonic == Mnemonic.SUB:
                found |= direct(right.labels & ~left.labels & among)
        return found

    def _wraps(self, at: int, addresses: int) -> int:
        """The labels of where an index starts over, as in `key[i % length]` or `if (++j == length) j = 0`."""
        found, sides = self._divisors.get(at, 0) & addresses, self._compared.get(at)
        for counter, bound in (sides, sides[::-1]) if sides else ():
            limit = direct(bound.labels & ~counter.labels)
            is_stepped = counter.vn is not None and counter.vn.delta != 0
            if is_stepped and indirect(limit) & counter.labels & addresses:
                found |= 0 if _has_span(self._machine.memory.labels, counter.labels | limit) else limit
        return found


def _exits(function: Function, loop: Loop, arriving: Callable[[int], Mapping[int, State]]) -> Iterator[Compared]:
    for block in map(function.blocks.__getitem__, loop.blocks):
        for outside in set(block.successors) - loop.blocks if block.ending is Ending.LOCAL else ():
            if (state := arriving(outside).get(block.address)) and state.compared:
                yield state.compared


def _summed(loop: Loop, operations: Sequence[Operation]) -> set[tuple[int, Hashable]]:
    """The definitions of the registers that a loop only adds to or subtracts from, and that its calls leave alone."""
    found: set[tuple[int, Hashable]] = set()
    for location in CALLEE_SAVED:
        writers = [op for op in operations if op.access.writes >> location & 1]
        if all(op.instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and _use(op) is Use.SUM for op in writers):
            found |= {made for op in writers for made in ((op.address, location), (loop.head, ("merge", location)))}
    return found


def _span(bound: Value, counter: Value) -> int:
    """How far apart a bound's values lie. The end of a buffer is measured within that buffer."""
    if bound.pointers and len(bound.parts) == 1 and bound.parts[0][0] in dict(counter.parts):
        return bound.parts[0][1].span or bound.number.span
    return bound.spread


def _is_counter(value: Value, function: Function, loop: Loop, edges: Mapping[int, State], changed: int) -> bool:
    """Whether each round only adds to it. `changed` has the labels to which the loop does more than that."""
    for vn in (part.vn for part in (value, value.low) if part and part.vn):
        made_at, what = vn.definition
        if made_at not in function.block_of or function.block_of[made_at].address not in loop.blocks:
            continue
        if made_at == loop.head and isinstance(what, tuple) and what[0] == "merge":
            back = [_held(state, what[1]) for source, state in edges.items() if source in loop.blocks]
            if any(x and x.vn and x.vn.definition == vn.definition and x.vn.delta for x in back):
                return True
        is_loaded = isinstance(what, tuple) and what[0] == "load"
        if not is_loaded and (value.pointers or direct(value.labels)) and not direct(value.labels & changed):
            return True
    return False


def _held(state: State, slot: int | tuple[roots.Root, int, int]) -> Value | None:
    if isinstance(slot, int):
        return state.registers.get(slot)
    contents = state.objects.get(slot[0])
    return next((cell.value for cell in contents.cells(*slot[1:])), None) if contents else None


def _has_span(labels: Labels, among: int) -> bool:
    return any(source.kind in ("span", "reach") for _, source in labels.among(direct(among)))
