"""What an observer of single instructions sees in an analysed function, and what value ranges rule out."""

from dataclasses import dataclass
from typing import Literal, cast, get_args

from iced_x86 import Mnemonic

from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.transfer import Channel, Executor
from vectbin.analysis.models.imports import BLOCK_MOVES
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import register
from vectbin.options import Channels
from vectbin.postlink import doit
from vectbin.postlink.trivial import TrivialOperand, unsafe_operands

Sight = Literal[
    "unlisted",  # all that an instruction outside the DOIT list reads
    "stored",  # what a store writes and overwrites
    "equal",  # the same, unless ranges keep the two apart
    "passed",  # a store behind an argument, which a caller may aim at its own stack
    "left",  # an operand in the table of trivial ones
    "right",
    "trivial left",  # the same, unless its range holds no trivial value
    "trivial right",
]
SIGHTS = frozenset(get_args(Sight))
_SIDES: tuple[tuple[Sight, Sight], ...] = (("left", "trivial left"), ("right", "trivial right"))
_IGNORED = (Mnemonic.NOP, Mnemonic.CPUID, Mnemonic.ENDBR64)
"""Callers leave anything in the register that most leaves of `cpuid` ignore."""


def is_unlisted(operation: Operation, revision: int) -> bool:
    """Jumps are left to the scan for branches."""
    instruction = operation.instruction
    plain = operation.flow is Flow.NEXT and instruction.mnemonic not in _IGNORED
    return plain and not doit.is_listed(instruction, revision)


def is_store(operation: Operation) -> bool:
    return operation.flow is Flow.NEXT and any(use.writes for use in operation.access.memory)


@dataclass(frozen=True)
class Watcher:
    channels: Channels

    def __call__(self, run: Interpreter) -> None:
        """Add to what a finished run observed."""
        executor = run.executor
        observed, carried = dict(executor.observed), dict(executor.carried)
        seen: dict[tuple[int, Sight], int] = {}
        executor.control = 0
        for block in (run.function.blocks[at] for at in run.entering):
            for operation, state in run.replay(block):
                sights = self._instruction(executor, operation, state)
                if self.channels.silent_stores and operation is block.operations[-1]:
                    sights |= _block_function(run, block, state)
                seen |= {(operation.address, sight): labels for sight, labels in sights.items() if labels}
        executor.observed, executor.carried = observed | cast(dict[tuple[int, Channel], int], seen), carried

    def _instruction(self, executor: Executor, operation: Operation, state: State) -> dict[Sight, int]:
        channels = self.channels
        unlisted = channels.doit is not None and is_unlisted(operation, channels.doit)
        stores = channels.silent_stores and is_store(operation)
        unsafe = unsafe_operands(operation.instruction) if channels.comp_simp else ()
        if not (unlisted or stores or unsafe):
            return {}
        loaded = executor.load(operation, state)
        seen = _store(executor, operation, state, loaded) if stores else {}
        if unlisted:
            flags = map(registers.Field, registers.members(registers.flag_locations(operation.instruction.rflags_read)))
            read = (executor.evaluate(register(field), state) for field in (*operation.access.operands, *flags))
            seen["unlisted"] = values.labels_of((*read, *loaded))
        for case in unsafe:
            fields = registers.fields(case.register) if case.register else ()
            parts = [executor.evaluate(register(field), state) for field in fields] or loaded
            plain, trivial = _SIDES[case.side]
            seen[plain] = values.labels_of(parts)
            seen[trivial] = seen[plain] if _may_be_trivial(case, parts) else 0
        return seen


def _may_be_trivial(case: TrivialOperand, parts: list[Value]) -> bool:
    width = 8 * case.size
    if len(parts) != 1 or parts[0].width != width or case.lane != width:
        return True
    counted = parts[0].number
    if case.bits < width:
        counted = intervals.apply("and", counted, intervals.exactly((1 << case.bits) - 1, width), width)
    return any(counted.holds(value, width) for value in case.values)


def _store(executor: Executor, operation: Operation, state: State, loaded: list[Value]) -> dict[Sight, int]:
    """The stack and the heap hold what earlier calls left there, which counts as secret."""
    memory, semantics = executor.memory, operation.semantics
    stale = memory.labels.of(Source("unknown"))
    if operation.instruction.is_string_instruction or not semantics.stores:
        return {"stored": stale, "equal": stale}
    updates = any(use.reads and use.writes for use in operation.access.memory)
    labels, passed, differs = 0, 0, False
    for store in semantics.stores:
        address, new = (executor.evaluate(part, state, loaded) for part in (store.address, store.data))
        roots = [root for root, _ in address.pointers]
        if not updates and (not roots or any(root.is_local or root.kind is Kind.HEAP for root in roots)):
            old = values.unknown(stale, new.width)
        else:
            old = memory.load(state.objects, address, store.size)
            passed |= stale if not updates and any(root.kind is Kind.INPUT for root in roots) else 0
        labels |= old.labels | new.labels
        differs |= store.certain and old.width == new.width and _are_apart(old, new)
    return {"stored": labels, "equal": 0 if differs else labels, "passed": passed}


def _are_apart(old: Value, new: Value) -> bool:
    return not intervals.apply("sub", old.number, new.number, new.width).holds(0, new.width)


def _block_function(run: Interpreter, block: Block, state: State) -> dict[Sight, int]:
    """A call of `memcpy` or its kin, whose stores are the C library's."""
    callee, control = block.callee, block.operations[-1].semantics.control
    if block.ending is Ending.LOCAL:
        stand_ins = (run.function.blocks[to] for to in block.successors if not run.function.blocks[to].operations)
        callee = next((stand_in.callee for stand_in in stand_ins), None)
    names = {callee and callee.name}
    if callee is None and control and block.ending is not Ending.LOCAL:
        target = run.executor.evaluate(control, state, run.loaded(block.operations[-1], state))
        names = {root.key for root, _ in target.pointers if root.kind is Kind.IMPORT}
    stale = 0 if names.isdisjoint(BLOCK_MOVES) else run.executor.memory.labels.of(Source("unknown"))
    return {"stored": stale, "equal": stale} if stale else {}
