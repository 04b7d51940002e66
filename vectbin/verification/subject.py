"""Call a function of one file on generated inputs, and collect what it leaves."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from vectbin.elf.headers import PT_GNU_RELRO, align
from vectbin.elf.image import Image
from vectbin.verification import agent, ptrace
from vectbin.verification.agent import MOST_ARGUMENTS
from vectbin.verification.failure import Failure
from vectbin.verification.inputs import FILE_DATA, Arena, InFile, Inputs, Path, contents
from vectbin.verification.library import KEPT_REGISTERS, Process
from vectbin.verification.observer import Words
from vectbin.verification.recorder import LARGEST_TRACE
from vectbin.verification.trace import Reader, Trace

_MOST_DATA = 1 << 18
_CELLS = struct.Struct(f"<{MOST_ARGUMENTS}Q")


@dataclass(frozen=True)
class Outcome:
    registers: dict[str, int]
    buffers: dict[Path, bytes]


class FileData:
    """The first of the original's writable bytes, in one of the files."""

    def __init__(self, original: Image, process: Process) -> None:
        writable = [segment for segment in original.segments if segment.writable]
        self.start = writable[-1].start & -8 if writable else 0
        relro = original.headers.program(PT_GNU_RELRO)
        self.start = max(self.start, (relro.address + relro.size) & -8 if relro else 0)
        self._size = max(min(align(writable[-1].end, 8) - self.start, _MOST_DATA), 0) if writable else 0
        self._as_loaded = self._read(process)

    def changes(self, process: Process) -> bytes:
        """Zeros where it is as it was, since a constructor may leave something else in each process."""
        words = self._read(process)
        return np.where(words == self._as_loaded, 0, words).tobytes()

    def _read(self, process: Process) -> Words:
        return np.frombuffer(process.tracee.read(process.places.bias + self.start, self._size), np.uint64)


@dataclass(frozen=True)
class Subject:
    image: Image
    process: Process
    reader: Reader
    arena: Arena
    moved: Mapping[int, int]
    """Where each function of the original starts in this file, if not where it did."""
    data: FileData

    def address(self, original: int | None) -> int:
        if original is None:
            return agent.label("copy")
        return self.process.places.bias + self.moved.get(original, original)

    @contextmanager
    def fork(self) -> Iterator["Subject"]:
        with self.process.fork(self.reader) as process:
            yield replace(self, process=process)

    def prepare(self, inputs: Inputs) -> None:
        self.process.map(set(self.arena.pages(inputs)))

    def memory(self, inputs: Inputs, secret: int, fill: int = 0) -> dict[Path, bytes]:
        named = {v.address: self.address(v.address) for v in inputs.values.values() if isinstance(v, InFile)}
        return contents(inputs, self.arena, named, secret, fill)

    def run(
        self,
        function: int,
        inputs: Inputs,
        secret: int,
        fill: int = 0,
        trace: Trace | None = None,
        largest: int = LARGEST_TRACE,
    ) -> Outcome:
        """Set-up calls are not traced. Raises Failure."""
        self.prepare(inputs)
        tracee, memory = self.process.tracee, self.memory(inputs, secret, fill)
        places = {buffer: self.arena.address(buffer, len(data)) for buffer, data in memory.items()}
        for buffer, data in memory.items():
            tracee.write(places[buffer], data)
        for setup in inputs.setups:
            arguments = [int.from_bytes(tracee.read(places[()] + 8 * cell, 8), "little") for cell in setup.arguments]
            try:
                result = self.process.call(self.address(setup.function), arguments).rax
            except Failure as failure:
                raise Failure(f"{failure}, in the set-up call of {setup.name}", None, failure.touched) from None
            if setup.result is not None:
                tracee.write(places[()] + 8 * setup.result, result.to_bytes(8, "little"))
        cells = _CELLS.unpack(tracee.read(places[()], _CELLS.size))
        after = self.process.call(self.address(function), cells, trace, largest)
        registers = {name: int(getattr(after, name)) for name in ("rax", "rdx", "rsp", *KEPT_REGISTERS)}
        registers["xmm0"] = int.from_bytes(tracee.floats()[ptrace.XMM0 : ptrace.XMM0 + 8], "little")
        buffers = {path: tracee.read(places[path], len(memory[path])) for path in memory if path}
        return Outcome(registers, buffers if trace else buffers | {FILE_DATA: self.data.changes(self.process)})

    def trace(self, function: int, inputs: Inputs, secret: int, first: Trace | None = None) -> Trace:
        """From the state that the process is in, which stays as it is. Raises Failure."""
        trace = Trace(self.reader, first)
        self.prepare(inputs)
        with self.fork() as copy:
            copy.run(function, inputs, secret, trace=trace)
        return trace


def moved_functions(original: Image, hardened: Image) -> dict[int, int]:
    """A function with no room for a jump is reached through its symbols and relocations instead."""
    exports = {symbol.name: symbol.address for symbol in hardened.symbols if symbol.exported}
    if not hardened.hardened:
        return {s.address: exports[s.name] for s in original.symbols if s.exported and s.name in exports}
    # One name may have several versions, so only an address that no old symbol had tells of a move.
    old = {symbol.address for symbol in original.symbols}
    still = {(symbol.name, symbol.address) for symbol in hardened.symbols}
    new = {symbol.name: symbol.address for symbol in hardened.symbols if symbol.exported and symbol.address not in old}
    moved = {s.address: new[s.name] for s in original.symbols if s.name in new and (s.name, s.address) not in still}
    for slot, relocation in original.relocations.items():
        other = hardened.relocations.get(slot)
        if other and other.target and relocation.target and other.target != relocation.target:
            moved.setdefault(relocation.target, other.target)
    return moved
