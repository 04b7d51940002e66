"""How an instruction stands to an object whose stores are held back, in a register or in a copy."""

from collections.abc import Mapping
from enum import Enum, auto

from iced_x86 import Mnemonic, Register

from vectbin.analysis.bounds.loop_footprint import normalised
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import FRAME, GLOBALS, THREAD, Root
from vectbin.analysis.domain.strict_memory import is_off_stack
from vectbin.analysis.domain.values import Part, Value
from vectbin.codegen import operands
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow, Operation

Accessed = tuple[Value, int]
"""What is known of an address, and the bytes that are used from there."""

_BIT_TESTS = (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)


class Relation(Enum):
    APART = auto()
    UNLIKELY = auto()
    """Its address is public, so a comparison at run time can tell."""
    LIKELY = auto()
    """The same, but it is reached from the object's own root."""
    BLOCKING = auto()


class Aliases:
    """It uses only the strict run: what is assumed for taint never justifies reordering accesses."""

    def __init__(self, function: Function, views: AnalysisRuns, secret: Mapping[int, Accessed | None]) -> None:
        """`secret` has the instructions with a secret address, and all that their sweeps touch if that is known."""
        self._function, self._views, self._secret = function, views, secret
        self._spans: dict[int, list[Accessed]] = {}

    def relation(self, operation: Operation, target: Accessed) -> Relation:
        spans = self._spans_of(operation)
        if spans is None or orders_memory(operation):
            return Relation.BLOCKING
        if all(self.are_apart(span, target) for span in spans):
            return Relation.APART
        address = spans[0][0]
        # Other stubs read a fixed stack slot themselves, if it holds an index.
        is_slot = address.place is not None and address.place[0].is_local
        if operation.address in self._secret or is_slot or not is_comparable(operation):
            return Relation.BLOCKING
        shared = {_root(part) for part in address.parts} & {_root(part) for part in target[0].parts}
        return Relation.LIKELY if shared else Relation.UNLIKELY

    def frames_of(self, operation: Operation) -> set[Root]:
        """The parts of the function's own stack that it accesses. Empty if it may access anything else."""
        addresses = [address for address, _ in self._spans_of(operation) or ()]
        parts = [part for address in addresses for part in address.parts]
        is_local = all(x.parts for x in addresses) and all(x.is_local and roots.is_bounded(at) for x, at in parts)
        return {root for root, _ in parts if is_local}

    def are_apart(self, span: Accessed, target: Accessed) -> bool:
        """`target` is written to."""
        pairs = [(part, other) for part in span[0].parts for other in target[0].parts]
        return bool(pairs) and all(self._misses(part, span[1], other, target[1]) for part, other in pairs)

    def is_element(self, operation: Operation, target: Accessed, slot: int) -> bool:
        """Whether a likely access is either outside the object or one aligned element, and may use a copy of it."""
        ((address, size),) = self._spans[operation.address]
        if slot % size or target[1] % size or operation.semantics.divides or not self._reads_only_secrets(operation):
            return False
        if operands.has_high_byte(operation):
            return False
        parts = (*address.parts, *target[0].parts)
        if size == 1 or len(parts) != 2 or not all(roots.is_bounded(reach) for _, reach in parts):
            return size == 1
        first, second = (normalised(root, reach.low, reach.low)[1] for root, reach in parts)
        return not (first - second | parts[0][1].step | parts[1][1].step) % size

    def _reads_only_secrets(self, operation: Operation) -> bool:
        """To the second scan, all that comes from a copy is secret."""
        carried = ((run.executor.carried.get(operation.address, 0), labels) for run, labels in self._views.tainted)
        return not operation.semantics.loads or any(either(found) & labels for found, labels in carried)

    def _spans_of(self, operation: Operation) -> list[Accessed] | None:
        """None if the analysis never reached it."""
        run, block = self._views.strict, self._function.block_of[operation.address]
        if operation.address not in self._spans and block.address in run.entering:
            for other, state in run.replay(block):
                swept = self._secret.get(other.address)
                uses = [(run.executor.evaluate(use.address, state), use.size) for use in other.access.memory]
                self._spans[other.address] = [swept] if swept and len(uses) == 1 else uses
        return self._spans.get(operation.address)

    def _misses(self, part: Part, size: int, other: Part, other_size: int) -> bool:
        if not roots.is_bounded(part[1]) or not roots.is_bounded(other[1]):
            return False
        root, low, high = normalised(part[0], part[1].low, part[1].high + size)
        other_root, other_low, other_high = normalised(other[0], other[1].low, other[1].high + other_size)
        if root == GLOBALS and self._views.strict.is_read_only(low, high - low):
            return True
        if root == other_root:
            return not root.is_many and (high <= other_low or other_high <= low)
        if root == THREAD:
            return other_root in (FRAME, GLOBALS)
        return (root.is_local and is_off_stack(*other)) or (other_root.is_local and is_off_stack(*part))


def _root(part: Part) -> Root:
    return normalised(part[0], 0, 0)[0]


def orders_memory(operation: Operation) -> bool:
    """Whether it may run other code, synchronise with other threads, or depend on where the stack pointer is."""
    instruction = operation.instruction
    if operation.flow not in (Flow.NEXT, Flow.BRANCH, Flow.JUMP) or operation.is_fence or instruction.has_lock_prefix:
        return True
    if instruction.is_string_instruction or instruction.is_save_restore_instruction:
        return True
    if instruction.mnemonic == Mnemonic.XCHG and operation.access.memory:
        return True
    if instruction.mnemonic == Mnemonic.LEA and instruction.memory_base == Register.RSP:
        return bool(operation.access.writes >> registers.RSP & 1)
    return operands.uses_stack_pointer(operation) or instruction.memory_base == Register.ESP


def is_comparable(operation: Operation) -> bool:
    """Whether its one memory operand says all that it touches."""
    instruction, memory = operation.instruction, operation.access.memory
    if len(memory) != 1 or memory_operand(instruction) is None or instruction.is_vsib:
        return False
    if instruction.mnemonic == Mnemonic.XLATB or (instruction.mnemonic in _BIT_TESTS and instruction.op1_register):
        return False
    return operands.has_plain_address(operation)
