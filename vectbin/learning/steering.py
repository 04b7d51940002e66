"""The instructions by which a secret branch makes data, as a key schedule does that sets one bit for each of the key's.

A run would see only constants there, and lose the secret. Only short arms count, and in those no counter or pointer:
a longer arm is mostly all that follows a check, and would make every field of a context secret.
"""

from collections.abc import Iterable, Iterator

from iced_x86 import Mnemonic

from vectbin.cfg.recover import Program
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.x86 import IMMEDIATES

_LONGEST_ARMS = 40
_SET_BITS = (Mnemonic.OR, Mnemonic.XOR, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)


def steered(program: Program, showing: Iterable[int]) -> set[int]:
    """Given the instructions that showed a secret."""
    found = set[int]()
    for at in (at for at in showing if program.operation(at).flow is Flow.BRANCH):
        function = program.function(program.xrefs.start_before(at) or at)
        if (block := function.block_of.get(at)) and not leaves_loop(function, at):
            arms = [operation for arm in _arms(function, block) for operation in arm.operations]
            found.update(x.address for x in arms if len(arms) <= _LONGEST_ARMS and _makes_data(x))
    return found


def leaves_loop(function: Function, branch: int) -> bool:
    block = function.block_of.get(branch)
    return block is not None and any((block.address, to) in function.structure.cycles_left for to in block.successors)


def _arms(function: Function, block: Block) -> Iterator[Block]:
    for at, controllers in function.structure.controllers.items():
        if block.address in controllers and at in function.blocks:
            yield function.blocks[at]


def _makes_data(operation: Operation) -> bool:
    instruction = operation.instruction
    if operation.flow is not Flow.NEXT or instruction.is_stack_instruction:
        return False
    is_constant = instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind in IMMEDIATES
    is_zero = instruction.mnemonic == Mnemonic.XOR and instruction.op0_register == instruction.op1_register
    return bool(operation.semantics.stores) or is_constant or (instruction.mnemonic in _SET_BITS and not is_zero)
