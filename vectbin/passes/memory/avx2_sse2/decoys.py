"""A load at a public address that a decoy path must make too, though its bytes may not be readable."""

from vectbin.analysis.domain.values import Value
from vectbin.codegen import locations
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import clone_ids, registers
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize import area
from vectbin.passes.memory.avx2_sse2.readability import argument_bytes
from vectbin.passes.memory.avx2_sse2.writer import Writer, write_stub

_REGISTERS = 3
ROOM = 16 * _REGISTERS
_WIDEST = 32


def decoy_load(function: str, masks: bool, pool: Pool, operation: Operation, address: Value) -> Stub:
    """It leaves the operand on the region's stage. Raises Refusal."""
    size, at = operation.access.memory[0].size, clone_ids.address_of(operation.address)
    if not masks or size > _WIDEST:
        raise Refusal(Reason.DECOY_LOAD, at=at, bytes=argument_bytes(function, address, size))

    def write(code: Writer) -> list[str]:
        assigned = code.roles.assigned
        source, real = locations.memory_address(operation, assigned), assigned.predicate
        stage, kept = f"{real}+{area.STAGE}", f"{real}+{area.ROOM}"
        if size >= 4:
            lanes = pool.address((b"\xff" * size).ljust(16, b"\0"))
            load = [code.macro("load_if_real", source, stage, size, real, lanes)]
        else:
            pointer, constants = code.general("pointer"), pool.lanes([3, 0, 0, 0, *range(-size, 16 - size, 4)])
            load = [f"lea {pointer}, [{source}]"]
            load.append(code.macro("load_narrow_if_real", pointer, stage, real, constants, code.general("spare")))
        return [code.macro("keep", kept, _REGISTERS), *load, code.macro("give_back", kept, _REGISTERS, ROOM)]

    return write_stub("avx2", pool, write, registers.EVERYTHING, operation.access.reads, ["masked"])
