"""Calls that read from a file descriptor: imports, system calls, and the stdio of a statically linked program."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from vectbin.analysis import block_moves, ranges, roots, system_calls, values
from vectbin.analysis.execute import Executor
from vectbin.analysis.labels import Source
from vectbin.analysis.roots import GLOBALS, NUMBER, Kind, Root
from vectbin.analysis.state import State
from vectbin.analysis.values import Value
from vectbin.elf.image import Image
from vectbin.policy.model import Input
from vectbin.program.function import Function
from vectbin.program.registers import ARGUMENTS, RAX

ANY, OPENED, NO_FILE = -1, -2, -3
"""Where a label has no descriptor's number: one that is not known, one that the file's code opened, and none."""


def _each(signature: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), signature)


# One letter for each argument: a descriptor, a stream, a buffer, a factor of its length, a structure that leads to
# buffers, a variable that gets a new buffer, or something else. With no descriptor or stream, standard input is read.
_SIGNATURES = {
    **_each("dbn", "read __read __read_chk __read_nocancel pread pread64 __pread_chk __pread64_chk"),
    **_each("dbn", "recv __recv_chk recvfrom __recvfrom_chk"),
    **_each("dv", "readv preadv preadv64 preadv2 preadv64v2 recvmsg recvmmsg"),
    **_each("bnns", "fread fread_unlocked _IO_fread"),
    **_each("b-nns", "__fread_chk __fread_unlocked_chk"),
    **_each("bns", "fgets fgets_unlocked"),
    **_each("b-ns", "__fgets_chk __fgets_unlocked_chk"),
    **_each("b", "gets __gets_chk"),
    **_each("a-s", "getline"),
    **_each("a--s", "getdelim __getdelim"),
    **_each("sbn", "_IO_sgetn _ZNSi4readEPcl _ZNSi8readsomeEPcl _ZNSi7getlineEPcl _ZNSi7getlineEPclc _ZNSi3getEPclc"),
}
_BYTES = {
    **_each("s", "getc fgetc getc_unlocked fgetc_unlocked _IO_getc getw getwc fgetwc __uflow __underflow"),
    **_each("s", "_ZNSi3getEv _ZNSi4peekEv"),
    **_each("", "getchar getchar_unlocked getwchar"),
}
"""These return what they read."""
_MAPPINGS = _each("----d", "mmap mmap64")
_PARSERS = re.compile(
    r"(__isoc\d\d_)?v?(?P<stream>f?)w?scanf|getpass|readline|_Z(NSi(rs|3get|10_M_ext)|St(rs|7getline)).*"
)
"""These branch on what they read, and leave it behind any of their other arguments."""
_OTHER_READERS = re.compile(
    r"readpassphrase|process_vm_readv|mq_(timed)?receive|msgrcv|aio_read(64)?|(__)?f?getw[sc]\w*|getwchar_unlocked"
    r"|_ZNSt13basic_istreamIw.*E(rs|3get|4read|4peek|7getline|8readsome|10_M_ext).*"
    r"|_ZN(So|St13basic_ostream.*)lsEPSt15basic_streambuf.*|_ZSt\d+__copy_streambufs.*"
    r"|_ZNSt\d+_*basic_(streambuf|filebuf|file)I.*E\d(x?sgetn|sgetc|sbumpc|snextc|uflow|underflow)E.*"
)
"""These are unknown code that may leave input in all that it can reach."""
_OPENERS = set("open open64 openat openat64 __open_2 __open64_2 socket accept accept4 fopen fopen64 popen".split())  # noqa: SIM905
_STANDARD_INPUT = ("stdin", "_IO_2_1_stdin_", "_ZSt3cin")
_UNKNOWN_LENGTH = values.unknown(0, 64)


class Read(NamedTuple):
    result: Value
    shown: int
    carried: int


def reads_input(name: str | None) -> bool:
    if name is None:
        return False
    return any(name in names for names in (_SIGNATURES, _BYTES, _MAPPINGS)) or reads_anywhere(name) or parses(name)


def reads_anywhere(name: str | None) -> bool:
    """Whether an import that has no model may read input. `syscall` has none unless its number is known."""
    return name == "syscall" or bool(name and _OTHER_READERS.fullmatch(name))


def opens(name: str) -> bool:
    return name in _OPENERS


def parses(name: str) -> bool:
    return bool(_PARSERS.fullmatch(name))


def call(executor: Executor, at: int, state: State, name: str) -> Read | None:
    """Apply what an import reads to `state`. None if it is not one that reads."""
    signature = _SIGNATURES.get(name, _BYTES.get(name, _MAPPINGS.get(name)))
    if signature is None:
        return None
    args = [executor.machine.get(state, location) for location in ARGUMENTS[: len(signature)]]
    file = next((arg for letter, arg in zip(signature, args, strict=True) if letter in "ds"), None)
    read = label(executor, file)
    byte, length, memory = values.unknown(read, 8), _length(signature, args), executor.memory
    # A buffer of the C library's is an object of its own, which only this call fills.
    fresh = values.pointer(0, Root(Kind.HEAP, at))
    for letter, arg in zip(signature, args, strict=True):
        if letter == "b":
            block_moves.fill(executor, state, at, arg, byte, length)
        elif letter == "a":
            buffer = values.join(memory.load(state.objects, arg, 8), fresh).named((at, "buffer"))
            memory.store(state.objects, arg, 8, buffer, None if arg.place else executor.control)
            block_moves.fill(executor, state, at, buffer, byte, length)
        elif letter == "v":
            _fill_vectors(executor, at, state, arg, byte, indirectly="msg" in name)
    if name == "__underflow":  # the caller copies from the stream's buffer itself
        memory.store(state.objects, values.apply("add", args[0], memory.constants.immediate(8, 64)), 8, fresh, 0)
    if name in _MAPPINGS and args[0].place != (NUMBER, 0):  # it may be put over an object that exists
        fresh = values.join(fresh, args[0])._replace(name=None)
    if name in _MAPPINGS or name == "__underflow":
        block_moves.fill(executor, state, at, fresh, byte, length)
    result = values.unknown(read if name in _BYTES else 0, 64)
    result = fresh if name in _MAPPINGS else values.shuffle(0, args[:1]) if "gets" in name else result
    return Read(result, values.labels_of(args), read)


def needs_more(name: str) -> bool:
    """Whether an import is unknown code that also reads input or opens a file."""
    return name in _OPENERS or parses(name)


def after_unknown(executor: Executor, at: int, state: State, args: Sequence[Value], name: str) -> int:
    """Add what an import that has no model reads or opens, and return the labels that it shows."""
    if name in _OPENERS:
        state.registers[RAX] = state.registers[RAX].named((at, "opened"))
    parser = _PARSERS.fullmatch(name)
    if parser is None:
        return 0
    has_stream = bool(parser["stream"]) or name.startswith("_Z")
    read, memory = label(executor, args[0] if has_stream else None), executor.memory
    for arg in _scanned(executor, args[has_stream:]) if "scanf" in name else args[1:2] if has_stream else ():
        buffers = [arg, memory.load(state.objects, arg, 8)] if "basic_string" in name else [arg]
        for buffer in buffers:
            block_moves.fill(executor, state, at, buffer._replace(labels=0), values.unknown(read, 8), _UNKNOWN_LENGTH)
    if name in ("getpass", "readline"):
        state.registers[RAX] = values.pointer(0, Root(Kind.HEAP, at)).named((at, RAX))
        block_moves.fill(executor, state, at, state.registers[RAX], values.unknown(read, 8), _UNKNOWN_LENGTH)
    executor.carried[at] = executor.carried.get(at, 0) | read
    return read


def system_call(number: Value) -> tuple[str | None, bool]:
    """The import that does the same, if the call is known to read; and whether it may read."""
    reach = ranges.unsigned(values.truncate(number, 32).number, 32)
    names = [name for known, name in system_calls.READS.items() if reach.low <= known <= reach.high]
    return names[0] if names and reach.exact else None, bool(names)


def label(executor: Executor, file: Value | None) -> int:
    """For what is read from a descriptor or a stream, or with None, from standard input."""
    root, number = (NUMBER, 0) if file is None else _identify(file, executor.memory.image)
    return 0 if number == NO_FILE else executor.memory.labels.of(Source("stream", root, number))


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


def is_among(source: Source, inputs: Sequence[Input]) -> bool:
    """Whether what a label stands for may have come from one of these."""
    if source.start == ANY:
        return bool(inputs)
    if source.start == OPENED:
        return any(item == "files" or item > 2 for item in inputs)
    return source.start in inputs or (source.start > 2 and "files" in inputs)


def _scanned(executor: Executor, args: Sequence[Value]) -> Sequence[Value]:
    """The arguments that a `scanf` format, which comes first, writes through."""
    place = args[0].place
    image, start = executor.memory.image, place[0].key + place[1] if place and place[0].in_file else 0
    text = image.read(start, 256) if start and image.is_read_only(start, start + 1) else b""
    text, terminator, _ = text.partition(b"\0")
    return args[1 : 1 + text.count(b"%")] if terminator else args[1:]


def _identify(file: Value, image: Image) -> tuple[Root, int]:
    """An argument that only a caller knows is given by its root."""
    if file.name and file.name.origin[1] == "opened":
        return NUMBER, OPENED
    root, offset = file.place or (roots.UNKNOWN, 0)
    if root.kind is Kind.NUMBER:
        return NUMBER, offset & 0xFFFFFFFF if offset & 1 << 31 == 0 else NO_FILE
    for link in root.lineage():
        slot = image.relocations.get(link.key + offset) if link.in_file or link.parent == GLOBALS else None
        if (link.key if link.kind is Kind.IMPORT else slot and slot.symbol) in _STANDARD_INPUT:
            return NUMBER, 0
    name = file.name or (file.low and file.low.name)  # a descriptor is widened for a system call
    made_at, what = name.origin if name and not name.delta else (0, None)
    return Root(Kind.INPUT, what) if made_at is None and what in ARGUMENTS else NUMBER, ANY


def _length(signature: str, args: Sequence[Value]) -> Value:
    """From nothing up to the most that was asked for."""
    factors = [arg for letter, arg in zip(signature, args, strict=True) if letter == "n"]
    most = 1 if factors else roots.FAR
    for factor in factors:
        most *= ranges.unsigned(factor.number, 64).high
    return values.number(values.labels_of(factors), 64, ranges.make(0, min(most, roots.FAR), 1, 64))


def _fill_vectors(executor: Executor, at: int, state: State, vectors: Value, byte: Value, indirectly: bool) -> None:
    """With `indirectly`, `vectors` points to a message header, whose third word points to them."""
    memory = executor.memory
    if indirectly:
        vectors = memory.load(state.objects, values.apply("add", vectors, memory.constants.immediate(16, 64)), 8)
    somewhere = values.apply("add", vectors, values.number(0, 64, ranges.make(0, 1 << 14, 16, 64)))
    buffers = memory.load(state.objects, somewhere, 8)
    block_moves.fill(executor, state, at, buffers._replace(labels=0), byte, _UNKNOWN_LENGTH)
