"""The instructions by which a secret branch makes data, as a key schedule does that sets one bit for each of the key's.

A run would see only constants there, and lose the secret. A long arm counts only within a loop: elsewhere it is mostly
all that follows a check, and would make every field of a context secret.
"""

from collections.abc import Collection, Iterable, Iterator

from iced_x86 import Mnemonic, Register

from vectbin.cfg.recover import Program
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.x86 import IMMEDIATES

_LONGEST_ARMS = 40
_SET_BITS = (Mnemonic.OR, Mnemonic.XOR, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)
_COUNTERS = registers.bits(registers.GENERAL) & ~registers.bits([registers.RSP])


def steered(program: Program, showing: Iterable[int]) -> set[int]:
    """Given the instructions that showed a secret."""
    found = set[int]()
    for at in (at for at in showing if program.operation(at).flow is Flow.BRANCH):
        function = program.function(program.xrefs.start_before(at) or at)
        if (block := function.block_of.get(at)) and (region := function.structure.regions.get(block.address)):
            if leaves_loop(function, at):
                found.update(x.address for x in _counts(function, region.cycle))
            else:
                found.update(x.address for x in _chosen(program, function, block, region.blocks))
    return found


def leaves_loop(function: Function, branch: int) -> bool:
    block = function.block_of.get(branch)
    return block is not None and any((block.address, to) in function.structure.cycles_left for to in block.successors)


def _chosen(program: Program, function: Function, branch: Block, region: Collection[int]) -> Iterator[Operation]:
    """What the arms make, themselves and in the functions that they call."""
    arms = [function.blocks[at] for at in region if at in function.blocks]
    operations = [operation for arm in arms for operation in arm.operations]
    if len(operations) <= _LONGEST_ARMS:
        yield from filter(_makes_data, operations)
    elif any(branch.address in loop.blocks for loop in function.structure.loops()):
        yield from (x for x in operations if _stores_data(x) or _sets_bits(x))
    else:
        return
    for callee in {arm.callee.address for arm in arms if arm.callee and arm.callee.address}:
        yield from filter(_stores_data, program.function(callee).operations())


def _counts(function: Function, cycle: Collection[int]) -> Iterator[Operation]:
    """What a loop of secret length stores, and the first uses after it of the registers and locals that it changed."""
    body = [operation for at in cycle for operation in function.blocks[at].operations]
    yield from filter(_stores_data, body)
    slots = {_slot(operation) for operation in body if operation.semantics.stores} - {None}
    changed = registers.bits(x for operation in body for x in registers.members(operation.access.writes)) & _COUNTERS
    pending, seen = [(to, changed) for at in cycle for to in function.blocks[at].successors], set[tuple[int, int]]()
    while pending:
        at, live = state = pending.pop()
        if at in cycle or state in seen:
            continue
        seen.add(state)
        for operation in function.blocks[at].operations:
            is_reloaded = operation.semantics.loads and _slot(operation) in slots
            if _is_plain(operation) and (operation.access.reads & live or is_reloaded):
                yield operation
            live &= ~(registers.CALLER_SAVED if operation.flow is Flow.CALL else operation.access.writes)
        pending += [(to, live) for to in function.blocks[at].successors]


def _makes_data(operation: Operation) -> bool:
    instruction = operation.instruction
    is_constant = instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind in IMMEDIATES
    return _is_plain(operation) and (bool(operation.semantics.stores) or is_constant or _sets_bits(operation))


def _stores_data(operation: Operation) -> bool:
    """A local's slot mostly holds a counter or a pointer."""
    return _is_plain(operation) and bool(operation.semantics.stores) and _slot(operation) is None


def _sets_bits(operation: Operation) -> bool:
    return operation.instruction.mnemonic in _SET_BITS and _is_plain(operation)


def _is_plain(operation: Operation) -> bool:
    instruction = operation.instruction
    is_zero = instruction.mnemonic == Mnemonic.XOR and instruction.op0_register == instruction.op1_register
    return operation.flow is Flow.NEXT and not instruction.is_stack_instruction and not is_zero


def _slot(operation: Operation) -> tuple[int, int] | None:
    """Its base and displacement, if the operand looks like a local."""
    base, displacement = operation.instruction.memory_base, operation.instruction.memory_displacement
    is_local = base == Register.RSP or (base == Register.RBP and displacement >> 63)
    return (base, displacement) if is_local and not operation.instruction.memory_index else None
