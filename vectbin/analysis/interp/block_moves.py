"""Copying, filling and reading whole blocks of memory, by a string instruction or by the C library."""

from iced_x86 import MemorySizeExt, Mnemonic

from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.cells import EMPTY, WORD
from vectbin.analysis.domain.labels import indirect
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RAX, RCX, RDI, RSI
from vectbin.ir.semantics import leaves

_MAX_EXACT_COPY = 512
_COMPARISONS = {code for name, code in vars(Mnemonic).items() if name.startswith(("CMPS", "SCAS"))}


def read(executor: Executor, state: State, start: Value, length: Value | None = None) -> Value:
    """Any byte of the block, or with no `length`, of the string."""
    length = length or values.unknown(0, 64)
    executor.memory.uses.measure(length.labels, length.spread)
    return executor.memory.load(state.objects, _covering(start, length), 1)


def copy(executor: Executor, state: State, at: int, target: Value, source: Value, length: Value) -> int:
    """Returns the labels of what was copied."""
    pieces = _words(target, length) if source.place else None
    if pieces is None:
        byte = read(executor, state, source, length)
        fill(executor, state, at, target, byte, length)
        executor.memory.uses.copied |= byte.labels if target.slot else 0
        return byte.labels
    pieces = [piece for word in pieces for piece in _halves(executor, state, source, *word)]
    loaded = [executor.memory.load(state.objects, plus(source, offset), size) for offset, size in pieces]
    for (offset, size), value in zip(pieces, loaded, strict=True):
        executor.memory.store(state.objects, plus(target, offset), size, value.numbered((at, ("block", offset))))
    executor.memory.mark_array(state.objects, target, length.number.low)
    return values.labels_of(loaded)


def fill(executor: Executor, state: State, at: int, target: Value, byte: Value, length: Value) -> None:
    executor.memory.uses.measure(length.labels, length.spread)
    pieces = _words(target, length)
    if pieces is None:
        doubt = executor.control | indirect(length.labels)
        executor.memory.store(state.objects, _covering(target, length), 1, values.unknown(byte.labels, 8), doubt)
    for offset, size in pieces or ():
        value = values.unknown(byte.labels, 8 * size).numbered((at, ("block", offset)))
        executor.memory.store(state.objects, plus(target, offset), size, value)
    if pieces:
        executor.memory.mark_array(state.objects, target, length.number.low)


def forget(executor: Executor, state: State, target: Value, length: Value) -> None:
    """Any byte of the block may have changed."""
    executor.memory.store(state.objects, _covering(target, length), 1, values.unknown(0, 8), 0)


def run_string_instruction(executor: Executor, operation: Operation, state: State, either_way: bool) -> None:
    """A repeated instruction is a loop that its count steers, and for a comparison its data too.

    With `either_way`, the direction flag may be set.
    """
    instruction, access, at = operation.instruction, operation.access, operation.address
    get = executor.machine.get
    repeats = instruction.has_rep_prefix or instruction.has_repne_prefix
    stops_early = repeats and instruction.mnemonic in _COMPARISONS
    count = get(state, RCX) if repeats else values.constant(1)
    length = values.apply("mul", count, values.constant(MemorySizeExt.size(instruction.memory_size)))
    if stops_early or either_way:
        length = values.unknown(length.labels, 64) if either_way else values.join(length, values.constant(0))
    start = {at: values.apply("sub", get(state, at), length) if either_way else get(state, at) for at in (RSI, RDI)}

    sources = [start[leaves(use.address)[0].value] for use in access.memory if use.reads]
    data = get(state, RAX).labels if any(field.location == RAX for field in access.operands) else 0
    data |= values.labels_of(read(executor, state, source, length) for source in sources)
    executor.observe(operation, "load", values.labels_of(sources))
    if any(use.writes for use in access.memory):
        executor.observe(operation, "store", start[RDI].labels)
        if sources:
            copy(executor, state, at, start[RDI], start[RSI], length)
        else:
            fill(executor, state, at, start[RDI], values.unknown(data, 8), length)
    steering = count.labels | (data if stops_early else 0)
    executor.observe(operation, "branch", steering)
    executor.memory.uses.control |= steering
    for field in access.results:
        if field.location in start:
            value = values.apply("add", start[field.location], length)._replace(vn=None)
        elif field.location == RCX and not stops_early:
            value = values.constant(0)  # gcc -Os goes on to use it as that
        else:
            value = values.unknown(data if field.location == RAX else 0, field.width)
        executor.write(state, at, field, value.tainted(indirect(steering)))
    for flag in registers.members(access.flags_written):
        state.registers[flag] = values.unknown(data | count.labels, 64).numbered((at, "flags"))
        state.compared = None
    executor.carried[at] = data


def _words(target: Value, length: Value) -> list[tuple[int, int]] | None:
    """The offset and size of each word of a block that is small and exactly known."""
    size = length.number
    if not target.place or not size.exact or not 0 <= size.low <= _MAX_EXACT_COPY:
        return None
    return [(offset, min(8, size.low - offset)) for offset in range(0, size.low, 8)]


def _halves(executor: Executor, state: State, source: Value, offset: int, size: int) -> list[tuple[int, int]]:
    """A word that holds two fields is copied as two, so that a count stays apart from the data beside it."""
    root, reach = executor.memory.targets(plus(source, offset))[0] if source.pointers else (None, None)
    if root is None or reach is None or size != WORD:
        return [(offset, size)]
    half = WORD // 2
    cells = state.objects.get(root, EMPTY).cells(reach.low, reach.low + WORD)
    is_split = any(cell.stop - cell.start == half and cell.start - reach.low in (0, half) for cell in cells)
    return [(offset, half), (offset + half, half)] if is_split else [(offset, size)]


def plus(address: Value, offset: int) -> Value:
    return values.apply("add", address, values.constant(offset))


def _covering(start: Value, length: Value) -> Value:
    longest = intervals.unsigned(length.number, 64).high
    return values.apply("add", start, values.number(0, 64, intervals.make(0, max(longest - 1, 1), 1, 64)))
