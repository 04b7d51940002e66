"""Where a process stops running natively. That depends on how far its run has come."""

import mmap
from collections.abc import Iterator
from enum import Enum, auto

from iced_x86 import Decoder, FlowControl

from vectbin.elf.image import Image
from vectbin.learning import shadow
from vectbin.learning.modules import Modules
from vectbin.learning.watch import Started
from vectbin.verification.tracer import agent, ptrace
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.ptrace import MapsEntry, Tracee

_SHADOW_BYTES = (1 << shadow.ADDRESS_BITS) + mmap.PAGESIZE * 32
_BREAKPOINT, _CODE_SEGMENT_64 = 0xCC, 0x33
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)


class Phase(Enum):
    WAITING = auto()
    """For a call of a named function."""
    FOLLOWING = auto()
    """Every call into the files."""
    COASTING = auto()
    """It has repeated itself for long. Only a named function stops it, or code of the files that it has not yet run."""
    COASTING_FREELY = auto()
    """Only such code does."""


class Breakpoints:
    """Those of one process. A fork takes a copy."""

    def __init__(self, started: Started, hidden: dict[int, int]) -> None:
        """`hidden` gets the byte under each that was ever set."""
        self._started, self._watch, self._hidden = started, started.watch, hidden
        self.phase = Phase.FOLLOWING if started.watch.variables else Phase.WAITING
        self._code: list[MapsEntry] = []
        self._set: dict[tuple[str, int], frozenset[int]] = {}
        """By each file's label and bias. It is replaced and never changed."""

    def after_loading(self, thread: Tracee) -> list[MapsEntry]:
        """Returns the code that has been unloaded."""
        mappings = thread.mappings()
        if (code := [mapping for mapping in mappings if mapping.executable]) == self._code:
            return []
        gone = [mapping for mapping in self._code if mapping.is_file and mapping not in code]
        # Early, since a garbage-collected runtime scatters its own mappings at random.
        if not any(mapping.start == agent.CODE for mapping in code) and thread.registers().cs == _CODE_SEGMENT_64:
            agent.install(thread)
            for start in (shadow.MEMORY, shadow.READ):
                agent.reserve(thread, start, _SHADOW_BYTES)
        self._code, self._started.places = code, AddressMap(self._watch.image, mappings)
        known, self._set = self._set, {}
        for file, bias in self._loaded():
            self._watch.seen.loaded.add(file.label)
            if (file.label, bias) not in known:
                self._mark_variables(thread, file, bias)
            self._set[file.label, bias] = known.get((file.label, bias)) or self._write(thread, file, bias, frozenset())
        if self._set or self.phase is not Phase.WAITING:
            self._started.translator.modules = Modules(mappings)
        return gone

    def enter(self, phase: Phase, thread: Tracee) -> None:
        self.phase, old = phase, self._set
        if not old:
            self._started.translator.modules = Modules(thread.mappings())
        self._set = {(x.label, bias): self._write(thread, x, bias, old[x.label, bias]) for x, bias in self._loaded()}

    def _loaded(self) -> Iterator[tuple[Image, int]]:
        for file in self._watch.image.files:
            ends = [
                at for start, end in file.code_ranges for at in map(self._started.places.in_process, (start, end - 1))
            ]
            if ends and ends[0] is not None and all(at and ptrace.is_code(self._code, at) for at in ends):
                yield file, ends[0] - file.code_ranges[0][0]

    def _mark_variables(self, thread: Tracee, file: Image, bias: int) -> None:
        for address, size in self._watch.variables:
            if file.segment_at(address):
                thread.write(shadow.of_address(bias + address), bytes([shadow.SECRET]) * size)

    def _write(self, thread: Tracee, file: Image, bias: int, old: frozenset[int]) -> frozenset[int]:
        """Other threads may be running, so every byte is written as it was or is to be, and none in between."""
        new = frozenset(filter(file.in_code, self._wanted()))
        for start, end in file.code_ranges:
            if changed := [at - start for at in old ^ new if start <= at < end]:
                code, original = bytearray(thread.read(bias + start, end - start)), file.read(start, end - start)
                for offset in changed:
                    self._hidden[bias + start + offset] = original[offset]
                    code[offset] = _BREAKPOINT if start + offset in new else original[offset]
                thread.write(bias + start, code)
        for slot, relocation in file.relocations.items() if self.phase is Phase.FOLLOWING else ():
            if relocation.symbol and relocation.target is None:
                self._started.imports.setdefault(thread.word(bias + slot), relocation.symbol)
        return new

    def _wanted(self) -> set[int]:
        watch = self._watch
        if self.phase in (Phase.WAITING, Phase.FOLLOWING):
            return set(watch.named if self.phase is Phase.WAITING else watch.plan.starts)
        ran = self._started.places.in_file(self._started.translator.instructions)
        return {*watch.plan.starts, *self._next_steps()} - ran | set(
            watch.named if self.phase is Phase.COASTING else ()
        )

    def _next_steps(self) -> Iterator[int]:
        """Where the branches that have run may lead, and where the calls return to."""
        translator, frames = self._started.translator, self._watch.image.frames
        for block in translator.blocks:
            if (at := self._started.locate(block.addresses[-1])) is not None:
                last = Decoder(64, translator.instructions[block.addresses[-1]], ip=at).decode()
                if last.flow_control == FlowControl.CONDITIONAL_BRANCH:
                    yield from (last.near_branch_target, last.next_ip)
                # What follows a call that never returns may be data.
                elif last.flow_control in _CALLS and (frame := frames.at(at)) and last.next_ip < frame.end:
                    yield last.next_ip
