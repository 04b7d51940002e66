"""The load limit of a call: the table lines that each of its dependent steps must sweep.

A lookup is a load whose address changes with the secret. It belongs to step N if its address needs the result of a
lookup of step N - 1. All lookups of one step could share a sweep, so a line counts once in each step.
"""

from collections import defaultdict
from dataclasses import dataclass

from iced_x86 import Decoder, InstructionInfoFactory, MemorySizeExt, OpAccess, Register, RegisterExt

from vectbin.ir.x86 import WRITES

_LINE = 64
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)

Place = tuple[str, int]


@dataclass(frozen=True)
class Limit:
    steps: int
    lines: int
    """Summed over the steps."""


def load_limit(flow: str) -> Limit:
    """`flow` is a driver's reply to `flow:SUBJECT`."""
    depths: dict[Place, int] = defaultdict(int)
    swept: dict[int, set[int]] = defaultdict(set)
    factory = InstructionInfoFactory()
    for word in flow.split():
        code, *accesses = word.split(",")
        instruction = Decoder(64, bytes.fromhex(code)).decode()
        info = factory.info(instruction)
        reads, writes = _flags(instruction.rflags_read), _flags(instruction.rflags_modified)
        for used in info.used_registers():
            place = _register(used.register)
            # Writing al or ax keeps the rest of the register.
            reads += [place] * (used.access in _READS or RegisterExt.size(used.register) < 4)
            # What a pop loads does not reach the stack pointer.
            writes += [place] * (used.access in WRITES and used.register != Register.RSP)
        depth = 0
        for access in accesses:
            kind, *addresses = access.split(":")
            first, lowest, highest = (int(address, 16) for address in addresses)
            if kind == "store":
                first += min(instruction.stack_pointer_increment, 0)  # the tracer gives rsp as it was before a push
            # Where an instruction has two memory operands, they are of one size.
            for memory in info.used_memory()[:1]:
                size = MemorySizeExt.size(memory.memory_size)
                cells = [("memory", first + offset) for offset in range(size)]
                reads += cells * (memory.access in _READS)
                writes += cells * (kind == "store")
                if kind == "load" and lowest != highest:
                    depth = 1 + max(depths[_register(memory.base)], depths[_register(memory.index)])
                    swept[depth].update(range(lowest // _LINE, (highest + size - 1) // _LINE + 1))
        depths |= dict.fromkeys(writes, max([depth, *(depths[place] for place in reads)]))
    return Limit(len(swept), sum(map(len, swept.values())))


def _register(register: int) -> Place:
    return "register", RegisterExt.full_register(register)


def _flags(bits: int) -> list[Place]:
    return [("flag", bit) for bit in range(bits.bit_length()) if bits >> bit & 1]
