"""The recorder's half in the tracer: answers the agent's requests in one process."""

import re
import struct
from collections.abc import Callable, Mapping
from copy import copy
from itertools import product
from typing import Self

from vectbin.verification.tracer import agent
from vectbin.verification.tracer.failure import TooLong
from vectbin.verification.tracer.ptrace import Registers, Tracee, is_code
from vectbin.verification.tracer.trace import Trace
from vectbin.verification.tracer.translate import NO_ADDRESS, WINDOW, Translator

LARGEST_TRACE = 1 << 30
_SLOTS_WORTH_A_TABLE = 400


def update(tracee: Tracee, translator: Translator, known: int, shift: int = 0) -> int:
    """Give a process that has the first `known` translations the rest, and return their number."""
    new = translator.filled[known:]
    if new:
        tracee.write(agent.CODE + shift + new[0][1], translator.code[new[0][1] :])
    if len(new) > _SLOTS_WORTH_A_TABLE:
        tracee.write(agent.TABLE + shift, translator.table.tobytes())
    else:
        for slot, _ in new:
            tracee.write(agent.TABLE + shift + 4 * slot, struct.pack("<I", translator.table[slot]))
    return len(translator.filled)


class Recorder:
    """For one thread."""

    def __init__(
        self, tracee: Tracee, trace: Trace, shift: int, known: int, largest: int, hidden: Mapping[int, int]
    ) -> None:
        """The process has a copy of the agent, `shift` bytes up, with the first `known` translations."""
        self.tracee, self.trace, self.shift = tracee, trace, shift
        self.is_running = False
        self._hidden = hidden
        self._translator = trace.reader.translator
        self._known = update(tracee, self._translator, known, shift)
        self._largest = largest
        trace.mappings = tracee.mappings()
        self._rewind()

    def start(self, registers: Registers, stop: bytes | None = None) -> None:
        """Record from `rip` until the return to the address on top of the stack, or until another's `stop`."""
        stop = stop or struct.pack("<8sQ", self.tracee.read(registers.rsp, 8), registers.rsp)
        self.tracee.write(agent.NEXT + self.shift, struct.pack("<Q", registers.rip) + stop)
        registers.rip, self.is_running = agent.label("enter") + self.shift, True
        self.tracee.set_registers(registers)

    def stop(self) -> bytes:
        return self.tracee.read(agent.STOP + self.shift, 16)

    def request(self, rip: int) -> str | None:
        """Which of the agent's traps the thread is at."""
        return next((name for name in ("missing", "full", "finished") if rip == agent.label(name) + self.shift), None)

    def serve(self, request: str) -> None:
        """Raises TooLong."""
        address = self.tracee.word(agent.NEXT + self.shift)
        if request == "missing":
            if address not in self._translator.starts:
                self._translator.translate(address, self._code_at(address))
            self._known = update(self.tracee, self._translator, self._known, self.shift)
        elif request == "full":
            self.drain()
            if self.trace.size > self._largest:
                raise TooLong(f"ran on past the limit of {self._largest >> 20} MiB for a trace")
        else:
            registers = self.tracee.registers()
            registers.rip, self.is_running = address, False
            self.tracee.set_registers(registers)

    def origin(self, rip: int) -> int:
        """The program's address that the thread is at."""
        is_in_a_copy = 0 <= rip - self.shift - agent.CODE < agent.CODE_SIZE
        return self._translator.origin(rip - self.shift) if is_in_a_copy else rip

    def drain(self) -> None:
        read, blocks, words = self.tracee.read, agent.BLOCKS + self.shift, agent.WORDS + self.shift
        blocks_end, words_end = struct.unpack("<QQ", read(agent.BLOCK_CURSOR + self.shift, 16))
        self.trace.add(read(blocks, blocks_end - blocks), read(words, words_end - words))
        self._rewind()

    def _rewind(self) -> None:
        cursors = struct.pack("<QQ", agent.BLOCKS + self.shift, agent.WORDS + self.shift)
        self.tracee.write(agent.BLOCK_CURSOR + self.shift, cursors)

    def _code_at(self, address: int) -> bytes:
        if not is_code(self.trace.mappings, address):
            self.trace.mappings = self.tracee.mappings()
            if not is_code(self.trace.mappings, address):
                return b""
        window = bytearray(held := self.tracee.read(address, WINDOW))
        for position in (found.start() for found in re.finditer(b"\xcc", held)):
            window[position] = self._hidden.get(address + position, held[position])
        return bytes(window)


class Recorders:
    """Those of the threads that share one memory, which has the agent."""

    recorder_type = Recorder

    def __init__(self, new_trace: Callable[[Tracee], Trace], known: int = 0, largest: int = LARGEST_TRACE) -> None:
        self.by_thread: dict[int, Recorder] = {}
        self.hidden: dict[int, int] = {}
        """The program's bytes under the tracer's breakpoints."""
        self._new_trace, self._known, self._largest = new_trace, known, largest
        self._copies: tuple[int, ...] = (0,)
        self._free = [0]

    def of(self, thread: Tracee) -> Recorder:
        if thread.pid not in self.by_thread:
            if not self._free:
                self._copies = (*self._copies, agent.install_copy(thread, self._copies[-1]))
                self._free = [self._copies[-1]]
            shift, trace = self._free.pop(), self._new_trace(thread)
            known = 0 if shift else self._known
            self.by_thread[thread.pid] = self.recorder_type(thread, trace, shift, known, self._largest, self.hidden)
        return self.by_thread[thread.pid]

    def follow(self, child: Tracee, parent: Recorder, is_thread: bool) -> None:
        """Record what a recorded thread has started: a thread to its end, a process until it leaves the call."""
        registers = child.registers()
        registers.rip = parent.origin(registers.rip)
        self.of(child).start(registers, bytes(16) if is_thread else parent.stop())

    def release(self, number: int) -> None:
        """The thread has ended, or has left this memory."""
        if recorder := self.by_thread.pop(number, None):
            self._free.append(recorder.shift)

    def forget(self, thread: Tracee, translator: Translator, addresses: range) -> None:
        """The code there has been unloaded."""
        for offset, shift in product(translator.forget(addresses), self._copies):
            thread.write(agent.CODE + shift + offset, NO_ADDRESS)

    def forked(self) -> Self:
        child = copy(self)
        child.by_thread, child._known = {}, 0
        child._free = list(self._copies)
        return child
