"""Calls that bring secrets in: imports and system calls that read or make them, and a linked library's stdio."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.labels import ANY, NO_FILE, OPENED, Source, indirect
from vectbin.analysis.domain.roots import GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.models import syscalls
from vectbin.elf.image import Image
from vectbin.ir.function import Function
from vectbin.ir.registers import ARGUMENTS, RAX, RSP
from vectbin.policy.model import Filled, Input

MADE, UNKNOWN_CODE, NAMED = -4, -5, -6
"""Or it is for a random number or the environment, for what unknown code hands back, or for what the policy names."""


def _each(signature: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), signature)


# One letter for each argument: a descriptor, a stream, a buffer, a factor of its length, a structure that leads to
# buffers, a variable that gets a new buffer, one that gets a count, the peer's address, or something else (-).
# With no descriptor or stream, standard input is read.
_SIGNATURES = {
    **_each("dbn", "read __read __read_chk __read_nocancel"),
    **_each("dbn-", "pread pread64 __pread_chk __pread64_chk recv"),
    **_each("dbn--", "__recv_chk"),
    **_each("dbn-pc", "recvfrom"),
    **_each("dv-", "readv recvmsg"),
    **_each("dv--", "preadv preadv64 recvmmsg"),
    **_each("dv---", "preadv2 preadv64v2"),
    **_each("bnns", "fread fread_unlocked _IO_fread"),
    **_each("b-nns", "__fread_chk __fread_unlocked_chk"),
    **_each("bns", "fgets fgets_unlocked"),
    **_each("b-ns", "__fgets_chk __fgets_unlocked_chk"),
    **_each("b", "gets __gets_chk"),
    **_each("acs", "getline"),
    **_each("ac-s", "getdelim __getdelim"),
    **_each("sbn", "_IO_sgetn _ZNSi4readEPcl _ZNSi8readsomeEPcl _ZNSi7getlineEPcl"),
    **_each("sbn-", "_ZNSi7getlineEPclc _ZNSi3getEPclc"),
}
_GENERATORS = {
    **_each("bn-", "getrandom"),
    **_each("bn", "getentropy arc4random_buf"),
}
_RANDOM_NUMBERS = {
    **_each("", "rand random lrand48 mrand48 arc4random"),
    **_each("-", "arc4random_uniform"),
}
"""These two make what they fill or return."""
ENVIRONMENT = ("getenv", "secure_getenv")
_BYTES = {
    **_each("s", "getc fgetc getc_unlocked fgetc_unlocked _IO_getc getw getwc fgetwc __uflow __underflow"),
    **_each("s", "_ZNSi3getEv _ZNSi4peekEv"),
    **_each("", "getchar getchar_unlocked getwchar"),
}
"""These return what they read."""
_MAPPINGS = _each("----d-", "mmap mmap64")
_MODELS = _SIGNATURES | _GENERATORS | _RANDOM_NUMBERS | _BYTES | _MAPPINGS
_PARSERS = re.compile(
    r"(__isoc\d\d_)?v?(?P<stream>f?)w?scanf|getpass|readline|_Z(NSi(rs|3get|10_M_ext)|St(rs|7getline|17__istream_extract)).*"
)
"""These branch on what they read, and leave it behind any of their other arguments."""
_OTHER_READERS = re.compile(
    r"readpassphrase|process_vm_readv|mq_(timed)?receive|msgrcv|aio_read(64)?|(__)?f?getw[sc]\w*|getwchar_unlocked"
    r"|__recvfrom_chk|_ZNSt3__113basic_istreamI.*E(rs|3get|4read|4peek|7getline|8readsome).*"
    r"|_ZNSt13basic_istreamIw.*E(rs|3get|4read|4peek|7getline|8readsome|10_M_ext).*"
    r"|_ZN(So|St13basic_ostream.*)lsEPSt15basic_streambuf.*|_ZSt\d+__copy_streambufs.*"
    r"|_ZNSt\d+_*basic_(streambuf|filebuf|file)I.*E\d(x?sgetn|sgetc|sbumpc|snextc|uflow|underflow)E.*"
)
"""These are unknown code that may leave input in all that it can reach."""
_OPENERS = set("open open64 openat openat64 __open_2 __open64_2 socket accept accept4 fopen fopen64 popen".split())  # noqa: SIM905
_STANDARD_INPUT = ("stdin", "_IO_2_1_stdin_", "_ZSt3cin", "_ZNSt3__13cinE")
_UNKNOWN_LENGTH = values.unknown(0, 64)
_MESSAGE, _MOST_VECTORS = 64, 1024
"""The size of a `struct mmsghdr`, and `IOV_MAX`."""


class Read(NamedTuple):
    result: Value
    shown: int
    carried: int


def reads_input(name: str | None) -> bool:
    if name is None:
        return False
    return name in _MODELS or name in ENVIRONMENT or reads_anywhere(name) or parses(name)


def reads_anywhere(name: str | None) -> bool:
    """Whether an import that has no model may read input. `syscall` has none unless its number is known."""
    return name == "syscall" or bool(name and _OTHER_READERS.fullmatch(name))


def opens(name: str) -> bool:
    return name in _OPENERS


def parses(name: str) -> bool:
    return bool(_PARSERS.fullmatch(name))


def call(executor: Executor, at: int, state: State, name: str) -> Read | None:
    """Apply what an import reads to `state`. None if it is not one that reads."""
    signature = _MODELS.get(name)
    if signature is None:
        return None
    args = [executor.machine.get(state, location) for location in ARGUMENTS[: len(signature)]]
    file = next((arg for letter, arg in zip(signature, args, strict=True) if letter in "ds"), None)
    shown = values.labels_of(args)
    read = made(executor, name) if name in _GENERATORS or name in _RANDOM_NUMBERS else label(executor, file)
    read |= indirect(values.labels_of(arg for letter, arg in zip(signature, args, strict=True) if letter in "ds-"))
    byte, length, memory = values.unknown(read, 8), _length(signature, args), executor.memory
    # A buffer of the C library's is an object of its own, which only this call fills.
    fresh = values.pointer(0, Root(Kind.HEAP, at))
    for letter, arg in zip(signature, args, strict=True):
        if letter == "b":
            block_moves.fill(executor, state, at, arg, byte, length)
        elif letter == "a":
            buffer = values.join(memory.load(state.objects, arg, 8), fresh).numbered((at, "buffer"))
            memory.store(state.objects, arg, 8, buffer, None if arg.place else executor.control)
            block_moves.fill(executor, state, at, buffer, byte, length)
        elif letter == "v":
            _fill_vectors(executor, at, state, name, args, byte)
        elif letter == "c" and arg.pointers:
            size = 4 if "p" in signature else 8
            count = values.unknown(0, 8 * size).numbered((at, "count"))
            memory.store(state.objects, arg, size, count, None if arg.place else executor.control)
        elif letter == "p" and arg.pointers:
            block_moves.fill(executor, state, at, arg, byte, _UNKNOWN_LENGTH)
    if name == "__underflow":  # the caller copies from the stream's buffer itself
        memory.store(state.objects, values.apply("add", args[0], memory.constants.immediate(8, 64)), 8, fresh, 0)
    if name in _MAPPINGS and args[0].place != (NUMBER, 0):  # it may be put over an object that exists
        fresh = values.join(fresh, args[0])._replace(vn=None)
    if name in _MAPPINGS or name == "__underflow":
        block_moves.fill(executor, state, at, fresh, byte, length)
    result = values.unknown(read if name in _BYTES or name in _RANDOM_NUMBERS else 0, 64)
    result = fresh if name in _MAPPINGS else values.shuffle(0, args[:1]) if "gets" in name else result
    return Read(result, shown, read)


def needs_more(name: str) -> bool:
    """Whether an import is unknown code that also reads input or opens a file."""
    return name in _OPENERS or parses(name)


def scans_anywhere(executor: Executor, name: str, args: Sequence[Value]) -> bool:
    """Whether it is a `scanf` that may write through more than the argument registers."""
    return "scanf" in name and _scanned(executor, name, args) is None


def after_unknown(executor: Executor, at: int, state: State, args: Sequence[Value], name: str) -> int:
    """Add what an import that has no model reads or opens, and return the labels that it shows."""
    if name in _OPENERS:
        state.registers[RAX] = state.registers[RAX].numbered((at, "opened"))
    parser = _PARSERS.fullmatch(name)
    if parser is None:
        return 0
    has_stream = bool(parser["stream"]) or name.startswith("_Z")
    read, memory = label(executor, args[0] if has_stream else None), executor.memory
    byte = values.unknown(read, 8)
    for arg in (_scanned(executor, name, args) or ()) if "scanf" in name else args[1:2] if has_stream else ():
        buffers = [arg, memory.load(state.objects, arg, 8)] if "basic_string" in name else [arg]
        for buffer in buffers:
            block_moves.fill(executor, state, at, buffer._replace(labels=0), byte, _UNKNOWN_LENGTH)
    if name in ("getpass", "readline"):
        state.registers[RAX] = values.pointer(0, Root(Kind.HEAP, at)).numbered((at, RAX))
        block_moves.fill(executor, state, at, state.registers[RAX], byte, _UNKNOWN_LENGTH)
    executor.carried[at] = executor.carried.get(at, 0) | read
    return read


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


def fill_named(executor: Executor, at: int, before: State, after: State, item: Filled) -> None:
    """Make secret what the policy says that an import fills."""
    memory, args = executor.memory, [executor.machine.get(before, location) for location in ARGUMENTS]
    if item.index < len(args):
        buffer = args[item.index]
    else:
        stack = executor.machine.get(before, RSP)
        slot = item.index - len(args) + (stack.place == (roots.FRAME, 0))  # a tail call has a return address there
        buffer = memory.load(before.objects, block_moves.plus(stack, 8 * slot), 8)
    for offset in item.path:
        field = values.apply("add", buffer, _UNKNOWN_LENGTH) if offset is None else block_moves.plus(buffer, offset)
        buffer = memory.load(after.objects, field, 8)
    signature = "" if item.path else _MODELS.get(item.name, "")
    length = _length(signature, args[: len(signature)]) if signature[item.index :][:1] == "b" else _UNKNOWN_LENGTH
    length = length if item.stop is None else _up_to(item.stop - item.start)
    byte = values.unknown(named(executor, item.name), 8)
    block_moves.fill(executor, after, at, block_moves.plus(buffer, item.start), byte, length)
    executor.carried[at] = executor.carried.get(at, 0) | byte.labels


def buffer_loads(function: Function, models: Mapping[int, str]) -> set[int]:
    """Where an inlined `getc_unlocked` takes a byte from a stream's buffer: on the path that avoids a refill."""
    callees = ((at, block.callee) for at, block in function.blocks.items() if block.callee)
    pending = [at for at, callee in callees if (callee.name or models.get(callee.address or 0)) == "__uflow"]
    seen, found = set(pending), set[int]()
    while pending:
        refill = pending.pop()
        for block in (function.blocks[at] for at in function.structure.predecessors[refill]):
            if len(block.successors) == 1 and block.address not in seen:
                seen.add(block.address)
                pending.append(block.address)
            for other in set(block.successors) - {refill}:
                loads = (op for op in function.blocks[other].operations if op.semantics.loads)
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


def _scanned(executor: Executor, name: str, args: Sequence[Value]) -> Sequence[Value] | None:
    """The arguments that a `scanf` writes through. None if it has others, or allocates for what it reads."""
    if re.search("vf?w?scanf", name):
        return None
    args = args[bool(re.search("fw?scanf", name)) :]
    place = args[0].place
    image, start = executor.memory.image, place[0].key + place[1] if place and place[0].in_file else 0
    text = image.read(start, 256) if start and image.is_read_only(start, start + 1) else b""
    text, terminator, _ = text.partition(b"\0")
    if not terminator or "wscanf" in name or text.count(b"%") >= len(args) or re.search(rb"%[0-9$]*m", text):
        return None
    return args[1 : 1 + text.count(b"%")]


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


def _length(signature: str, args: Sequence[Value]) -> Value:
    """From nothing up to the most that was asked for."""
    factors = [arg for letter, arg in zip(signature, args, strict=True) if letter == "n"]
    most = 1 if factors else roots.FAR
    for factor in factors:
        most *= intervals.unsigned(factor.number, 64).high
    return values.number(values.labels_of(factors), 64, intervals.make(0, min(most, roots.FAR), 1, 64))


def _up_to(most: int, step: int = 1) -> Value:
    return values.number(0, 64, intervals.make(0, most, step, 64))


def _fill_vectors(executor: Executor, at: int, state: State, name: str, args: Sequence[Value], byte: Value) -> None:
    """The second argument points to the vectors, or to messages: a name, a length, vectors, a count, control data."""
    memory, vectors, buffers = executor.memory, args[1], []

    def field(structure: Value, offset: int) -> Value:
        return memory.load(state.objects, block_moves.plus(structure, offset), 8)

    def each(first: Value, count: Value, size: int) -> Value:
        most = min(intervals.unsigned(values.truncate(count, 32).number, 32).high, _MOST_VECTORS)
        return values.apply("add", first, _up_to(size * max(most - 1, 0), size))

    count = args[2]
    if "msg" in name:
        messages = each(args[1], count, _MESSAGE) if name == "recvmmsg" else args[1]
        buffers, vectors, count = [field(messages, 0), field(messages, 32)], field(messages, 16), field(messages, 24)
        for length in (8, 40, 48, 56)[: 4 if name == "recvmmsg" else 3]:
            memory.store(state.objects, block_moves.plus(messages, length), 4, values.unknown(0, 32), executor.control)
    for buffer in (*(buffer for buffer in buffers if buffer.pointers), field(each(vectors, count, 16), 0)):
        block_moves.fill(executor, state, at, buffer._replace(labels=0), byte, _UNKNOWN_LENGTH)
