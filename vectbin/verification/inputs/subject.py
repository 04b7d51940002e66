"""Call a function of one file on generated inputs, and collect what it leaves."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from vectbin.elf.headers import PT_GNU_RELRO, align
from vectbin.elf.image import Image
from vectbin.verification.inputs.buffers import Arena, ArgPath, InFile, Inputs, contents
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.abi import Bits
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.library import Process
from vectbin.verification.tracer.loader import moved_functions
from vectbin.verification.tracer.recorder import LARGEST_TRACE
from vectbin.verification.tracer.trace import Recording

FILE_DATA, THREAD_DATA = -1, -2
"""The first steps of the paths that stand for the file's own memory, among the results."""
HEAP: ArgPath = (-3,)
MemoryAreas = dict[ArgPath, tuple[int, int]]
"""The address and the size of each."""

_PT_TLS = 7


@dataclass(frozen=True)
class CallOutput:
    registers: Bits
    memory: dict[ArgPath, bytes]
    written: bytes
    """To standard output and standard error, by this call and the earlier ones."""


def _own_memory(original: Image, process: Process) -> MemoryAreas:
    """All that the original can write, in one of the files."""
    relro, regions = original.headers.program(PT_GNU_RELRO), MemoryAreas()
    for segment in (segment for segment in original.segments if segment.writable):
        start = relro.address + relro.size if relro and relro.address <= segment.start else 0
        start = (start if segment.start < start <= align(segment.end) else segment.start) & -8
        regions[FILE_DATA, start] = process.places.bias + start, max(align(segment.end, 8) - start, 0)
    if (template := original.headers.program(_PT_TLS)) and process.addresses.thread_data:
        regions[THREAD_DATA,] = process.addresses.thread_data, template.size
    return regions


@dataclass(frozen=True)
class Subject:
    """One of the two files, loaded."""

    image: Image
    is_hardened: bool
    process: Process
    arena: Arena
    moved: Mapping[int, int]
    """Where each function of the original starts in this file, if not where it did."""
    own: MemoryAreas
    as_loaded: Mapping[ArgPath, bytes]

    @classmethod
    def of(cls, original: Image, image: Image, process: Process, arena: Arena) -> "Subject":
        own, is_hardened = _own_memory(original.own, process), image is not original
        as_loaded = {path: process.tracee.read(*area) for path, area in own.items()}
        moved = moved_functions(original, image) if is_hardened else {}
        return cls(image, is_hardened, process, arena, moved, own, as_loaded)

    def as_exported(self, original: "Subject", function: int) -> Iterator[tuple[str | None, "Subject"]]:
        """This file, once for each place that the function's exports lead to. All but the first have a name."""
        found, wanted = self.process.addresses.exports, original.address(function)
        names = (name for name, address in original.process.addresses.exports.items() if address == wanted)
        routes = {found[name]: name for name in names if name in found}
        for number, (address, name) in enumerate(routes.items()):
            moved = {**self.moved, function: address - self.process.places.bias}
            yield name if number else None, replace(self, moved=moved)
        if not routes:
            yield None, self

    def address(self, original: int | None) -> int:
        if original is None:
            return agent.label("copy")
        return self.process.places.in_process(self.moved.get(original, original)) or 0

    @contextmanager
    def fork(self) -> Iterator["Subject"]:
        with self.process.fork() as process:
            yield replace(self, process=process)

    def prepare(self, inputs: Inputs) -> None:
        self.process.map(set(self.arena.pages(inputs)))

    def memory(self, inputs: Inputs, secret: int, fill: int = 0) -> dict[ArgPath, bytes]:
        named = {v.address: self.address(v.address) for v in inputs.values.values() if isinstance(v, InFile)}
        return contents(inputs, self.arena, named, secret, fill)

    def regions(self, inputs: Inputs) -> MemoryAreas:
        """The memory that is compared after a call, but for the heap."""
        places = self.arena.places(inputs)
        return {path: (places[path], size) for path, size in inputs.buffers().items() if path} | self.own

    def outcome(self, inputs: Inputs) -> CallOutput:
        """Of the last call, which was not traced."""
        regions = self.regions(inputs) | {HEAP: (agent.HEAP, self.process.allocated())}
        memory = {path: self.process.tracee.read(*at) for path, at in regions.items()}
        return CallOutput(self.process.results(), memory, bytes(self.process.written))

    def run(self, function: int, inputs: Inputs, secret: int, fill: int = 0) -> CallOutput:
        """Raises Failure."""
        self.process.call(self.address(function), self._set_up(inputs, secret, fill))
        return self.outcome(inputs)

    def record(
        self, function: int, inputs: Inputs, secret: int, recording: Recording, largest: int = LARGEST_TRACE
    ) -> None:
        """From the state that the process is in, which stays as it is. Set-up calls are left out. Raises Failure."""
        self.prepare(inputs)
        with self.fork() as copy:
            copy.process.call(self.address(function), copy._set_up(inputs, secret), recording, largest)

    def _set_up(self, inputs: Inputs, secret: int, fill: int = 0) -> list[int]:
        """Fill the buffers, make the set-up calls, and give the arguments."""
        self.prepare(inputs)
        tracee, places = self.process.tracee, self.arena.places(inputs)
        for buffer, data in self.memory(inputs, secret, fill).items():
            tracee.write(places[buffer], data)

        def arguments(cells: Iterable[int]) -> list[int]:
            return [tracee.word(places[()] + 8 * cell) for cell in cells]

        for setup in inputs.setups:
            try:
                self.process.call(self.address(setup.function), arguments(setup.arguments))
            except Failure as failure:
                raise Failure(f"{failure}, in the set-up call of {setup.name}", None, failure.touched) from None
            if setup.result is not None:
                tracee.write(places[()] + 8 * setup.result, tracee.read(agent.RESULTS, 8))
        return arguments(range(agent.MOST_ARGUMENTS))
