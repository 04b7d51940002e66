"""A load at a public address that a decoy path must make too, though its bytes may not be readable."""

from vectbin.analysis.domain.values import Value
from vectbin.codegen.constants import data, lanes
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import PREDICATE, SCOPE_BYTES
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize import area
from vectbin.passes.memory.avx2_sse2.builder import Abilities, NarrowBuilder
from vectbin.passes.memory.avx2_sse2.readability import argument_bytes
from vectbin.passes.memory.avx2_sse2.spill_area import region_without_vectors
from vectbin.passes.unit import Unit

_REGISTERS = 3
_ROOM = 16 * _REGISTERS
_WIDEST = 32


def decoy_room(unit: Unit) -> int:
    return _ROOM * Abilities.of(unit).masks


def decoy_load(unit: Unit, operation: Operation, address: Value) -> Stub:
    size, function = operation.access.memory[0].size, unit.rewritten.function.name
    if not Abilities.of(unit).masks or size > _WIDEST:
        raise Refusal(Reason.DECOY_LOAD, at=operation.address, bytes=argument_bytes(function, address, size))
    code, source = NarrowBuilder("avx2"), address_of(operation.instruction)
    stage, kept = SCOPE_BYTES + area.STAGE, SCOPE_BYTES + area.ROOM
    code.tags.add("masked")
    region = region_without_vectors(unit, unit.rewritten.function.block_of[operation.address].address)
    borrowed = 0 if region in unit.rewritten.around else _REGISTERS
    code.either("keep", kept, borrowed)
    if size >= 4:
        code.either("load_if_real", source, stage, size, PREDICATE, data((b"\xff" * size).ljust(16, b"\0")))
    else:
        pointer, constants = code.general("pointer"), lanes([3, 0, 0, 0, *range(-size, 16 - size, 4)])
        code.put("lea", pointer, source)
        code.either("load_narrow_if_real", pointer, stage, PREDICATE, constants, code.general("spare"))
    if borrowed:
        code.either("give_back", kept, borrowed, _ROOM)
    return code.finish()
