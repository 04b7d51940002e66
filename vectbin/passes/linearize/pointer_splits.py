"""Find where a secret chooses between pointers to different objects, and how far the chosen one is used.

No one sweep covers two objects. So the choice becomes a branch whose paths stay apart until the last use, and each
path accesses its own object at a public address.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from iced_x86 import Code, Mnemonic

from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.codegen import operands
from vectbin.elf.headers import PAGE
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.structure import EXIT, reachable

_CONDITIONAL_MOVES = {code for name, code in vars(Mnemonic).items() if name.startswith("CMOV")}


class Choice(NamedTuple):
    at: int
    """A conditional move, a load from a list of two, or the block in which a branch's paths meet."""
    is_move: bool
    uses: frozenset[int]
    second: int = 0
    """For a load, the index of the list's second entry. That of the first is 0."""


class Fork(NamedTuple):
    """Each way into `block`, or out of it if it is the `start` too, gets its own clone of what lies before `end`."""

    start: int
    block: int
    end: int
    second: int = 0


def choices(
    run: Interpreter, secret: int, uses_pointer: Callable[[Block, Operation], bool], lists: Mapping[int, int]
) -> list[Choice]:
    """`uses_pointer` tells the secret accesses, and the calls of functions that have some. `lists` is `list_loads`."""
    made: dict[tuple[int, bool], frozenset[Root]] = {}
    uses: dict[int, list[set[Root]]] = {}
    for block in (run.function.blocks[at] for at in run.entering):
        for value in _merged_at(run, block):
            if objects := _objects(value, secret):
                made[block.address, False] = made.get((block.address, False), frozenset()) | objects
        for operation, state in run.replay(block):
            if is_pointer_move(operation) or operation.address in lists:
                value = run.executor.evaluate(operation.semantics.writes[0].data, state, run.loaded(operation, state))
                made |= {(operation.address, True): objects} if (objects := _objects(value, secret)) else {}
            if uses_pointer(block, operation):
                values = [run.executor.evaluate(use.address, state) for use in operation.access.memory]
                values += [run.machine.get(state, at) for at in registers.ARGUMENTS if operation.flow is not Flow.NEXT]
                secrets = (value for value in values if either(value.labels) & secret)
                uses[operation.address] = [{_object(root) for root, _ in value.pointers} for value in secrets]
    found = []
    for (at, is_move), objects in made.items():
        dominated = (use for use in uses if _comes_first(run.function, at, use))
        if mine := frozenset(use for use in dominated if any(len(roots & objects) > 1 for roots in uses[use])):
            found.append(Choice(at, is_move, mine, lists.get(at, 0) * is_move))
    return found


def list_loads(strict: Interpreter, live: Mapping[int, int]) -> dict[int, int]:
    """The loads of a word whose index is 0 or one other number, with that. A test may take their place."""
    found = {}
    for block in (strict.function.blocks[at] for at in strict.entering):
        for operation, state in strict.replay(block):
            load = operation.instruction
            if load.code == Code.MOV_R64_RM64 and load.memory_base and operands.has_plain_address(operation):
                for field in registers.fields(load.memory_index):
                    index = strict.machine.get(state, field.location).number
                    if index.low == 0 < index.high == index.step < PAGE and not live[load.ip] & registers.FLAGS:
                        found[operation.address] = index.high
    return found


def is_pointer_move(operation: Operation) -> bool:
    return operation.instruction.mnemonic in _CONDITIONAL_MOVES and operation.instruction.op_code().operand_size == 64


def fork_of(function: Function, choice: Choice) -> Fork:
    """It ends at the first block on every path after which none of the uses can run."""
    structure, block = function.structure, function.block_of[choice.at].address
    start = (
        block
        if choice.is_move
        else max(structure.dominators(block) - {block}, key=lambda at: len(structure.dominators(at)))
    )
    users = {function.block_of[use].address for use in choice.uses}
    end = structure.post_dominators.get(start, EXIT)
    while end != EXIT and (end == block or users & reachable([end], structure.successors, stop=start) - {start}):
        end = structure.post_dominators.get(end, EXIT)
    return Fork(start, block, end, choice.second)


def _merged_at(run: Interpreter, block: Block) -> Iterator[Value]:
    state, sources = run.entering[block.address], run.structure.predecessors[block.address]
    if len(sources) < 2 or any(block.address in run.structure.dominators(source) for source in sources):
        return
    cells = (
        cell
        for root, contents in state.objects.items()
        if root.is_local
        for word in contents.words.values()
        for cell in word
    )
    for value in (*state.registers.values(), *(cell.value for cell in cells)):
        if value.vn and value.vn.definition[0] == block.address:
            yield value


def _object(root: Root) -> Root:
    return Root(root.kind) if root.kind in (Kind.IMAGE, Kind.FIXED) else root


def _objects(value: Value, secret: int) -> frozenset[Root] | None:
    objects = frozenset(_object(root) for root, _ in value.pointers)
    return objects if len(objects) > 1 and either(value.labels) & secret else None


def _comes_first(function: Function, at: int, use: int) -> bool:
    first, second = function.block_of[at].address, function.block_of[use].address
    return at <= use if first == second else first in function.structure.dominators(second)
