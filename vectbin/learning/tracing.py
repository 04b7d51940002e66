"""Run a command, and follow its secrets from where they enter.

Until a named function is called, all code runs natively. From then on every function of the files has a breakpoint, and
each call into them runs in translation until it returns. A thread that makes very many such calls stays in translation
between them, for as long as it keeps to code that it has run before.
"""

import mmap
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from vectbin.elf.image import Image
from vectbin.learning import shadow
from vectbin.learning.observations import Observations, Path
from vectbin.learning.translate import COMPUTED, INDEX_BITS, SHOWED, STATE, WAS_BUSY, Hooks, TaintTranslator
from vectbin.options import Channels
from vectbin.verification.tracer import agent, ptrace
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.ptrace import Registers, Tracee
from vectbin.verification.tracer.recorder import Recorder, Recorders
from vectbin.verification.tracer.supervisor import Supervisor
from vectbin.verification.tracer.trace import LogReader

_MANY_CALLS, _MOST_NEW_BLOCKS = 500, 400
_STACK_BYTES = 1 << 15
"""How much of the stack is taken to be in use, or to have been."""
_NO_STOP = bytes(16)
_SHADOW_BYTES = (1 << shadow.ADDRESS_BITS) + mmap.PAGESIZE * 32
_BREAKPOINT = 0xCC


class Probe(Protocol):
    """Looks at the calls of some functions, or at some instructions."""

    def __call__(self, at: int, call: "Call", /) -> tuple[int, Callable[[], None] | None]:
        """Returns how many calls to let pass, and what to do once this one has returned."""


@dataclass(frozen=True)
class Call:
    thread: Tracee
    registers: Registers
    state: int
    """The address of the thread's, which starts with the shadows of the general registers."""
    places: AddressMap


@dataclass(frozen=True)
class Watch:
    """What a run is to look at."""

    image: Image
    named: Collection[int]
    """The functions with whose first call it begins."""
    starts: Collection[int]
    """Those of all functions."""
    hooks: Mapping[int, Hooks]
    probe: Probe
    variables: Sequence[tuple[int, int]] = ()
    """The address and size of each secret global."""
    notes_reads: bool = False
    seen: Observations = field(default_factory=Observations)


class _Program:
    """One that was started. Its forks have the same code at the same addresses."""

    def __init__(self, watch: Watch) -> None:
        self.watch, self.places = watch, AddressMap(watch.image, [])
        self.imports: dict[int, str] = {}
        self.reader = LogReader(Channels())
        self.reader.translator = self.translator = TaintTranslator(self.locate, watch.hooks, watch.notes_reads)

    def locate(self, address: int) -> int | None:
        return next(iter(self.places.in_file([address])), None)


class _Thread(Recorder):
    trace: "_ThreadPath"
    _calls = 0

    @property
    def _program(self) -> _Program:
        return self.trace.program

    def start(self, registers: Registers, stop: bytes | None = None) -> None:
        self._calls += 1
        self._returns: list[tuple[bytes, Callable[[], None]]] = []
        self._new_blocks = 0
        is_inner = self._program.locate(self.tracee.word(registers.rsp)) is not None
        stop = stop or (_NO_STOP if is_inner or self._calls > _MANY_CALLS else None)
        self._stays = stop == _NO_STOP
        state = bytes(shadow.REGISTERS_END) + struct.pack("<4Q", shadow.SECRET_WORD, 0, 0, shadow.UNUSED)
        self.tracee.write(STATE + self.shift, state)
        super().start(registers, stop)

    def request(self, rip: int) -> str | None:
        return "probe" if rip - self.shift in self._program.translator.probes else super().request(rip)

    def serve(self, request: str) -> None:
        if request == "probe":
            self._probe()
        elif request == "finished" and self._returns:
            stop, then = self._returns.pop()
            then()
            registers = self.tracee.registers()
            registers.rip = self.tracee.word(agent.NEXT + self.shift)
            super().start(registers, stop)
        elif request == "missing" and self._has_strayed(address := self.tracee.word(agent.NEXT + self.shift)):
            self._calls = 0
            self.tracee.write(agent.STOP + self.shift, struct.pack("<QQ", address, 0))
        else:
            super().serve(request)
            if request == "finished":
                self._forget_stack()

    def drain(self) -> None:
        translator, seen = self._program.translator, self._program.watch.seen
        words = np.frombuffer(self.tracee.read(STATE + self.shift, translator.end), np.uint64)
        if len(words) * 8 == translator.end:
            addresses = np.fromiter(translator.slots, np.int64, len(translator.slots))
            slots = np.fromiter(translator.slots.values(), np.int64, len(translator.slots)) // 8
            secret = np.uint64(shadow.SECRET_WORD)
            seen.computing.update(addresses[words[slots + COMPUTED // 8] & secret != 0].tolist())
            seen.showing.update(addresses[shows := words[slots + SHOWED // 8] & secret != 0].tolist())
            seen.busy.update(addresses[words[slots + WAS_BUSY // 8] != 0].tolist())
            seen.has_met_secret |= bool(words[shadow.MET // 8] or seen.showing)
            indices = words[slots[shows] + INDEX_BITS // 8]
            for address, bits in zip(addresses[shows].tolist(), indices.tolist(), strict=True):
                seen.offsets[address] |= bits
        super().drain()

    def _probe(self) -> None:
        program, registers = self._program, self.tracee.registers()
        function, countdown = program.translator.probes[registers.rip - self.shift]
        call = Call(self.tracee, registers, STATE + self.shift, program.places)
        passing, then = program.watch.probe(function, call)
        self.tracee.write(STATE + self.shift + countdown, struct.pack("<Q", passing))
        if then:
            self._returns.append((self.stop(), then))
            self.tracee.write(
                agent.STOP + self.shift, struct.pack("<QQ", self.tracee.word(registers.rsp), registers.rsp)
            )

    def _has_strayed(self, address: int) -> bool:
        """Whether a thread that stays in translation has left the files behind, and should run natively again."""
        if not self._stays or self._returns or self._program.locate(address) is not None:
            return False
        self._new_blocks += 1
        is_generated = not any(x.start <= address < x.end and x.path for x in self.trace.mappings)
        if self._new_blocks <= _MOST_NEW_BLOCKS and not is_generated:
            return False
        stack = self.tracee.read(self.tracee.registers().rsp, _STACK_BYTES)
        held = self._program.places.in_file(np.frombuffer(stack, np.uint64, len(stack) // 8).tolist())
        return not any(map(self._program.watch.image.in_code, held))

    def _forget_stack(self) -> None:
        """Code that runs natively reuses it unseen."""
        top = self.tracee.registers().rsp
        floor = next((x.start for x in self.trace.mappings if x.start <= top < x.end and x.path != "[stack]"), 0)
        size = min(_STACK_BYTES, top - floor, shadow.of_address(top, 0))
        self.tracee.write(shadow.of_address(top - size), bytes(size))


class _ThreadPath(Path):
    def __init__(self, program: _Program, _: Tracee) -> None:
        super().__init__(program.reader, program.locate, program.imports, program.watch.seen)
        self.program = program


class _Process(Recorders):
    recorder_type = _Thread

    def __init__(self, watch: Watch) -> None:
        self.program = _Program(watch)
        super().__init__(partial(_ThreadPath, self.program))
        self.has_secret = bool(watch.variables)
        self.code: object = None
        self.armed: frozenset[tuple[int, bool]] = frozenset()
        """Where each file is loaded, and whether all its functions have a breakpoint."""


class Learner(Supervisor):
    """For one run, whose results go to `watch.seen`."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch.image, watch.named or watch.starts)
        self._watch = watch

    def _new_recorders(self) -> Recorders:
        return _Process(self._watch)

    def _on_loading(self, thread: Tracee, recorders: Recorders) -> None:
        assert isinstance(recorders, _Process)
        mappings, watch = thread.mappings(), self._watch
        if (code := (recorders.has_secret, [x for x in mappings if x.executable])) == recorders.code:
            return
        recorders.code = code
        places = recorders.program.places = AddressMap(watch.image, mappings)
        armed = set()
        for file in watch.image.files:
            ends = [at for start, end in file.code_ranges for at in map(places.in_process, (start, end - 1))]
            if ends and ends[0] is not None and all(at and ptrace.is_code(mappings, at) for at in ends):
                armed.add(key := (ends[0], recorders.has_secret))
                watch.seen.loaded.add(file.label)
                if key not in recorders.armed:
                    self._arm(thread, recorders, file, ends[0] - file.code_ranges[0][0])
        recorders.armed = frozenset(armed)

    def _arm(self, thread: Tracee, process: _Process, file: Image, bias: int) -> None:
        if not any(mapping.start == agent.CODE for mapping in thread.mappings()):
            agent.install(thread)
            for start in (shadow.MEMORY, shadow.READ):
                agent.reserve(thread, start, _SHADOW_BYTES)
        functions = self._watch.starts if process.has_secret else self._watch.named
        for start, end in file.code_ranges:
            if inside := [at - start for at in functions if start <= at < end]:
                code, original = bytearray(thread.read(bias + start, end - start)), file.read(start, end - start)
                for offset in inside:
                    process.hidden[bias + start + offset], code[offset] = original[offset], _BREAKPOINT
                thread.write(bias + start, code)
        for address, size in self._watch.variables:
            if file.segment_at(address):
                thread.write(shadow.of_address(bias + address), bytes([shadow.SECRET]) * size)
        for slot, relocation in file.relocations.items() if process.has_secret else ():
            if relocation.symbol and relocation.target is None:
                process.program.imports.setdefault(thread.word(bias + slot), relocation.symbol)

    def _on_entry(self, thread: Tracee, recorders: Recorders) -> None:
        assert isinstance(recorders, _Process)
        registers = thread.registers()
        registers.rip -= 1
        if not recorders.has_secret:
            recorders.has_secret = True
            self._on_loading(thread, recorders)
        if recorders.of(thread).is_running:
            raise Failure("called into the file from a signal handler, which cannot be followed")
        if (function := recorders.program.locate(registers.rip)) is not None:
            self._watch.seen.called_from_outside.add(function)
        recorders.of(thread).start(registers)
