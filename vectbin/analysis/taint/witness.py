"""Explain a finding: the instructions through which one secret gets there."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import describe_bytes
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.propagate import Secrets
from vectbin.ir import registers
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import leaves
from vectbin.results.model import Step

_MAX_STEPS = 8
"""In each function. A longer chain is cut to its last steps and the instruction that first read the secret."""
_MAX_SEARCH = 400
_ANY_ARGUMENT = registers.bits(registers.ARGUMENTS)


def explain(
    secrets: Secrets, summary: Summary, address: int, channel: Channel, bit: int
) -> tuple[str, tuple[Step, ...]]:
    """The secret's name, and the path from it to the instruction at `address`."""
    steps: list[Step] = []
    seen = set()
    while True:
        seen.add((summary, bit))
        function = summary.function
        steps[:0] = (Step(function.name, op.address, op.text) for op in _within(summary, address, channel, bit))
        passed = secrets.came_by.get((summary, bit))
        if passed and passed.lent:
            return f"{passed.caller.function.name}:{describe_bytes(passed.lent)}", tuple(steps)
        if passed is None or (passed.caller, passed.bit) in seen:
            return input_name(secrets, summary, bit), tuple(steps)
        (summary, address, bit, _), channel = passed, "call"


def input_name(secrets: Secrets, entry: Summary, bit: int, around: Source | None = None) -> str:
    """`around` has the bytes to name, if they are more than the label's own."""
    source = entry.labels.source(bit)
    if bit & doubtful(entry) and secrets.is_guessed(entry, source):
        return f"whatever {entry.function.name} passes on from its caller"
    name = describe_bytes(around or source)
    return f"{entry.function.name}:{name}" if "arg" in name else name


def _within(summary: Summary, address: int, channel: Channel, bit: int) -> list[Operation]:
    function = summary.function
    last = function.operation_at(address)
    if last is None:
        return []

    def carries(operation: Operation) -> bool:
        return bool(summary.labels.settled(summary.carried.get(operation.address, 0)) & 3 * bit)

    chain = [last]
    wanted, from_memory = _ANY_ARGUMENT if channel == "call" else last.access.reads, channel == "call"
    if channel in ("load", "store"):
        addressing = leaves(*(use.address for use in last.access.memory))
        wanted = registers.bits(leaf.value for leaf in addressing)
    while len(chain) < _MAX_STEPS:
        for operation in _before(function, chain[-1]):
            is_call = operation.flow is Flow.CALL
            supplies = operation.access.writes & wanted or is_call or (from_memory and operation.semantics.stores)
            if supplies and operation not in chain and carries(operation):
                chain.append(operation)
                wanted = _ANY_ARGUMENT if is_call else operation.access.reads
                from_memory = is_call or bool(operation.semantics.loads)
                break
        else:
            break
    first = next((function.operation_at(at) for at, labels in summary.carried.items() if labels & 3 * bit), None)
    if first is not None and first not in chain:
        chain.append(first)
    return chain[::-1]


def _before(function: Function, start: Operation) -> Iterator[Operation]:
    """The operations that may run before `start`, nearest first."""
    block = function.block_of[start.address]
    earlier = block.operations[: block.operations.index(start)]
    pending, seen, budget = deque([block.address]), set(), _MAX_SEARCH
    yield from islice(reversed(earlier), budget)
    while pending and budget > 0:
        for address in function.structure.predecessors[pending.popleft()]:
            if address not in seen:
                seen.add(address)
                pending.append(address)
                operations = function.blocks[address].operations
                yield from islice(reversed(operations), max(budget, 0))
                budget -= len(operations)
