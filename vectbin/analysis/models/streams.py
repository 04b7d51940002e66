"""Calls that bring secrets in: imports and system calls that read or make them, and a linked library's stdio."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from typing import Literal

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.labels import ANY, NO_FILE, OPENED, Source, indirect
from vectbin.analysis.domain.roots import GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.models import syscalls
from vectbin.analysis.models.external import ANY_LENGTH, ExternalCall, ImportModel
from vectbin.elf.image import Image
from vectbin.ir.function import Function
from vectbin.ir.registers import ARGUMENTS, RAX, RSP
from vectbin.policy.model import Filled, Input
from vectbin.support.graphs import walk

MADE, UNKNOWN_CODE, NAMED = -4, -5, -6
"""Or it is for a random number or the environment, for what unknown code hands back, or for what the policy names."""


ENVIRONMENT = ("getenv", "secure_getenv")
_STANDARD_INPUT = ("stdin", "_IO_2_1_stdin_", "_ZSt3cin", "_ZNSt3__13cinE")
_AT_RANDOM = 25
_MESSAGE, _MOST_VECTORS = 64, 1024
"""The size of a `struct mmsghdr`, and `IOV_MAX`."""


@dataclass(frozen=True)
class Read(ImportModel):
    """It reads from a descriptor or a stream, or if it has neither, from standard input."""

    letters: str
    """One for each argument: a `d`escriptor, a `s`tream, a `b`uffer, a factor `n` of its length, `v`ectors of buffers,
    a `m`essage or many (`M`), a variable that gets a new buffer (`a`) or a `c`ount, the `p`eer's address, or `-`."""
    result: Literal["count", "data", "buffer", "mapping", "refill"] = "count"
    """After a refill, the caller copies from the stream's buffer itself."""
    is_random: bool = False
    """Whether it makes the bytes instead."""
    reads_input: bool = field(default=True, kw_only=True)

    def apply(self, call: ExternalCall) -> int:
        args = list(zip(self.letters, call.args, strict=False))
        file = next((arg for letter, arg in args if letter in "ds"), None)
        read = made(call.executor, call.name) if self.is_random else label(call.executor, file)
        read |= indirect(values.labels_of(arg for letter, arg in args if letter in "ds-"))
        # A buffer of the C library's is an object of its own, which only this call fills.
        length, fresh = self.length(call), values.pointer(0, call.heap)
        for letter, arg in args:
            if letter == "b":
                call.fill(arg, read, length)
            elif letter == "a":
                buffer = values.join(call.load(arg), fresh).numbered((call.at, "buffer"))
                call.store(arg, buffer, is_sure=True)
                call.fill(buffer, read, length)
            elif letter in "vmM":
                _fill_vectors(call, letter, read)
            elif letter == "c" and arg.pointers:
                count = values.unknown(0, 32 if "p" in self.letters else 64)
                call.store(arg, count.numbered((call.at, "count")), is_sure=True)
            elif letter == "p" and arg.pointers:
                call.fill(arg, read)
        first, result = call.args[0], values.unknown(read if self.result in ("data", "refill") else 0, 64)
        if self.result == "buffer":
            result = values.shuffle(0, [first])
        elif self.result == "refill":
            call.memory.store(call.state.objects, block_moves.plus(first, 8), 8, fresh, 0)
            call.fill(fresh, read, length)
        elif self.result == "mapping":  # it may be put over an object that exists
            result = fresh if first.is_null else values.join(fresh, first)._replace(vn=None)
            call.fill(result, read, length)
        shown = values.labels_of(arg for _, arg in args)
        call.memory.uses.control |= shown
        call.returns(result, read)
        return shown

    def length(self, call: ExternalCall) -> Value:
        """From nothing up to the most that was asked for."""
        factors = [arg for letter, arg in zip(self.letters, call.args, strict=False) if letter == "n"]
        most = prod(intervals.unsigned(factor.number, 64).high for factor in factors) if factors else roots.FAR
        return _up_to(min(most, roots.FAR)).tainted(values.labels_of(factors))


@dataclass(frozen=True)
class Parse(ImportModel):
    """Unknown code that branches on what it reads, and leaves that behind its other arguments."""

    has_stream: bool = False
    """Whether its first argument is what it reads from."""
    returns_line: bool = False
    reads_input: bool = field(default=True, kw_only=True)

    def apply(self, call: ExternalCall) -> int:
        args = call.args
        targets = _scanned(call) if "scanf" in call.name else args[1:2] if self.has_stream else []
        shown = call.run_unknown_code(reads=targets is None)
        read = label(call.executor, args[0] if self.has_stream else None)
        for arg in targets or ():
            for buffer in [arg, call.load(arg)] if "basic_string" in call.name else [arg]:
                call.fill(buffer._replace(labels=0), read)
        if self.returns_line:
            call.state.registers[RAX] = line = values.pointer(0, call.heap).numbered((call.at, RAX))
            call.fill(line, read)
        call.executor.carried[call.at] |= read
        return shown | read


class Open(ImportModel):
    """Unknown code that returns a new descriptor or stream."""

    def apply(self, call: ExternalCall) -> int:
        shown = call.run_unknown_code()
        call.state.registers[RAX] = opened(call, call.state.registers[RAX])
        return shown


class Environment(ImportModel):
    def apply(self, call: ExternalCall) -> int:
        shown = call.read(call.args[0]) | call.args[0].labels
        call.returns(_secret_block(call).tainted(shown))
        return shown


class AuxiliaryValue(ImportModel):
    """One of them points to random bytes."""

    def apply(self, call: ExternalCall) -> int:
        which = call.args[0]
        call.returns(_secret_block(call) if which.number.holds(_AT_RANDOM, 64) else values.unknown(0, 64))
        return which.labels


def opened(call: ExternalCall, file: Value) -> Value:
    """A result, marked as a file that the program opened itself."""
    return file.numbered((call.at, "opened"))


def _secret_block(call: ExternalCall) -> Value:
    """A public pointer to bytes that an import hands out."""
    call.hand_out(values.unknown(made(call.executor, call.name), 8))
    return values.pointer(0, call.heap)


def system_call(number: Value) -> tuple[str | None, bool]:
    """The import that does the same, if the call is known to read; and whether it may read."""
    reach = intervals.unsigned(values.truncate(number, 32).number, 32)
    names = [name for known, name in syscalls.READS.items() if reach.low <= known <= reach.high]
    others = any(reach.low <= known <= reach.high for known in syscalls.OTHER_READS)
    return names[0] if names and reach.exact else None, bool(names) or others


def label(executor: Executor, file: Value | None) -> int:
    """For what is read from a descriptor or a stream, or with None, from standard input."""
    root, number = (NUMBER, 0) if file is None else _identify(file, executor.memory.image)
    return 0 if number == NO_FILE else executor.memory.labels.of(Source("stream", root, number))


def made(executor: Executor, name: str | None = None) -> int:
    """For what a known import or instruction makes, or with None, for all that unknown code may hand back."""
    source = Source("stream", Root(Kind.IMPORT, name), MADE) if name else Source("stream", start=UNKNOWN_CODE)
    return executor.memory.labels.of(source)


def named(executor: Executor, name: str) -> int:
    return executor.memory.labels.of(Source("stream", Root(Kind.IMPORT, name), NAMED))


def fill_named(before: ExternalCall, after: ExternalCall, model: ImportModel, item: Filled) -> None:
    """Make secret what the policy says that an import fills."""
    if item.index < len(before.args):
        buffer = before.args[item.index]
    else:
        stack = before.get(RSP)
        slot = item.index - len(ARGUMENTS) + (stack.place == (roots.FRAME, 0))  # a tail call has a return address there
        buffer = before.load(stack, 8 * slot)
    for offset in item.path:
        buffer = after.load(values.apply("add", buffer, ANY_LENGTH) if offset is None else buffer, offset or 0)
    length = ANY_LENGTH
    if item.stop is not None:
        length = _up_to(item.stop - item.start)
    elif isinstance(model, Read) and not item.path and model.letters.startswith("b", item.index):
        length = model.length(before)
    filled, carried = named(after.executor, item.name), after.executor.carried
    after.fill(block_moves.plus(buffer, item.start), filled, length)
    carried[after.at] = carried.get(after.at, 0) | filled


def buffer_loads(function: Function, models: Mapping[int, str]) -> set[int]:
    """Where an inlined `getc_unlocked` takes a byte from a stream's buffer: on the path that avoids a refill."""
    blocks, predecessors, found = function.blocks, function.structure.predecessors, set[int]()
    callees = ((at, block.callee) for at, block in blocks.items() if block.callee)
    calls = (at for at, callee in callees if (callee.name or models.get(callee.address or 0)) == "__uflow")
    for refill in walk(calls, lambda to: (at for at in predecessors[to] if len(blocks[at].successors) == 1)):
        for other in {to for at in predecessors[refill] for to in blocks[at].successors} - {refill}:
            loads = (op for op in blocks[other].operations if op.semantics.loads)
            found.update(islice((op.address for op in loads if op.semantics.loads[0].size == 1), 1))
    return found


def is_secret(source: Source, inputs: Sequence[Input] | None, inferred: bool) -> bool:
    """Whether what a label stands for is secret, where the policy has these `inputs`."""
    is_input = source.start >= OPENED or source.root.key in ENVIRONMENT
    if source.start == NAMED or (inferred and (inputs is None or not is_input)):
        return True
    if inputs is None or source.start == MADE:
        return False
    if source.start in (ANY, UNKNOWN_CODE):
        return bool(inputs)
    if source.start == OPENED:
        return any(item == "files" or item > 2 for item in inputs)
    return source.start in inputs or (source.start > 2 and "files" in inputs)


def _scanned(call: ExternalCall) -> Sequence[Value] | None:
    """The arguments that a `scanf` writes through. None if it has others, or allocates for what it reads."""
    if re.search("vf?w?scanf|wscanf", call.name):
        return None
    format_, *args = call.args["fscanf" in call.name :]
    image, start = call.memory.image, format_.file_address
    text = image.read(start, 256) if start and image.is_read_only(start, start + 1) else b""
    text, terminator, _ = text.partition(b"\0")
    if not terminator or text.count(b"%") > len(args) or re.search(rb"%[0-9$]*m", text):
        return None
    return args[: text.count(b"%")]


def _identify(file: Value, image: Image) -> tuple[Root, int]:
    """An argument that only a caller knows is given by its root."""
    if file.vn and file.vn.definition[1] == "opened":
        return NUMBER, OPENED
    root, offset = file.place or (roots.UNKNOWN, 0)
    if root.kind is Kind.NUMBER:
        return NUMBER, offset & 0xFFFFFFFF if offset & 1 << 31 == 0 else NO_FILE
    for link in root.lineage():
        slot = image.relocations.get(link.key + offset) if link.in_file or link.parent == GLOBALS else None
        if (link.key if link.kind is Kind.IMPORT else slot and slot.symbol) in _STANDARD_INPUT:
            return NUMBER, 0
    name = file.vn or (file.low and file.low.vn)  # a descriptor is widened for a system call
    made_at, what = name.definition if name and not name.delta else (0, None)
    return Root(Kind.INPUT, what) if made_at is None and what in ARGUMENTS else NUMBER, ANY


def _up_to(most: int, step: int = 1) -> Value:
    return values.number(0, 64, intervals.make(0, most, step, 64))


def _fill_vectors(call: ExternalCall, letter: str, read: int) -> None:
    """The second argument points to the vectors, or to messages: a name, a length, vectors, a count, control data."""

    def each(first: Value, count: Value, size: int) -> Value:
        most = min(intervals.unsigned(values.truncate(count, 32).number, 32).high, _MOST_VECTORS)
        return values.apply("add", first, _up_to(size * max(most - 1, 0), size))

    vectors, count, buffers = call.args[1], call.args[2], []
    if letter != "v":
        messages = each(vectors, count, _MESSAGE) if letter == "M" else vectors
        *buffers, vectors, count = (call.load(messages, offset) for offset in (0, 32, 16, 24))
        for length in (8, 40, 48, 56)[: 4 if letter == "M" else 3]:
            call.store(block_moves.plus(messages, length), values.unknown(0, 32))
    for buffer in (*(buffer for buffer in buffers if buffer.pointers), call.load(each(vectors, count, 16))):
        call.fill(buffer._replace(labels=0), read)
