"""The recorder's half in the tracer: answers the agent's requests in one process."""

import struct

from vectbin.verification import agent
from vectbin.verification.ptrace import Mapping, Registers, Tracee
from vectbin.verification.trace import Trace
from vectbin.verification.translate import WINDOW, TooLarge, Translator

LARGEST_TRACE = 1 << 30
_SLOTS_WORTH_A_TABLE = 400
_STATE = struct.Struct("<5Q")


def update(tracee: Tracee, translator: Translator, known: int) -> int:
    """Give a process that has the first `known` translations the rest, and return their number."""
    new = translator.filled[known:]
    if new:
        tracee.write(agent.CODE + new[0][1], translator.code[new[0][1] :])
    if len(new) > _SLOTS_WORTH_A_TABLE:
        tracee.write(agent.TABLE, translator.table.tobytes())
    else:
        for slot, _ in new:
            tracee.write(agent.TABLE + 4 * slot, struct.pack("<I", translator.table[slot]))
    return len(translator.filled)


class Recorder:
    def __init__(self, tracee: Tracee, trace: Trace, known: int = 0, largest: int = LARGEST_TRACE) -> None:
        """The process has the agent and the first `known` translations."""
        self.tracee = tracee
        self.trace = trace
        self.hidden: dict[int, int] = {}
        """The program's bytes under the tracer's breakpoints."""
        self._translator = trace.reader.translator
        self._known = update(tracee, self._translator, known)
        self._largest = largest
        trace.mappings = tracee.mappings()
        self._rewind()

    def start(self, registers: Registers) -> None:
        """Record from `rip` until the return to the address on top of the stack, if there is one."""
        return_address = self.tracee.read(registers.rsp, 8)
        self.tracee.write(agent.NEXT, struct.pack("<Q8sQ", registers.rip, return_address, registers.rsp))
        registers.rip = agent.label("enter")
        self.tracee.set_registers(registers)

    def serve(self, rip: int) -> bool:
        """Answer a trap at `rip`, if it is a request. Raises TooLarge."""
        if rip == agent.label("missing"):
            address = self.next_address()
            self._translator.translate(address, self._code_at(address))
            self._known = update(self.tracee, self._translator, self._known)
        elif rip == agent.label("full"):
            self.drain()
            if self.trace.size > self._largest:
                raise TooLarge
        else:
            return False
        return True

    def next_address(self) -> int:
        return int.from_bytes(self.tracee.read(agent.NEXT, 8), "little")

    def drain(self) -> None:
        *_, blocks_end, words_end = _STATE.unpack(self.tracee.read(agent.NEXT, _STATE.size))
        read = self.tracee.read
        self.trace.add(read(agent.BLOCKS, blocks_end - agent.BLOCKS), read(agent.WORDS, words_end - agent.WORDS))
        self._rewind()

    def _rewind(self) -> None:
        self.tracee.write(agent.BLOCK_CURSOR, struct.pack("<QQ", agent.BLOCKS, agent.WORDS))

    def _code_at(self, address: int) -> bytes:
        if not _is_code(self.trace.mappings, address):
            self.trace.mappings = self.tracee.mappings()
            if not _is_code(self.trace.mappings, address):
                return b""
        window = bytearray(self.tracee.read(address, WINDOW))
        for position, byte in enumerate(window if self.hidden else b""):
            if byte == 0xCC:
                window[position] = self.hidden.get(address + position, byte)
        return bytes(window)


def _is_code(mappings: list[Mapping], address: int) -> bool:
    return any(mapping.executable and mapping.start <= address < mapping.end for mapping in mappings)
