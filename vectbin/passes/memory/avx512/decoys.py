"""A load at a public address that a decoy path must make too, though its bytes may not be readable."""

from vectbin.analysis.domain.values import Value
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import PREDICATE, SCOPE_BYTES
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.passes.linearize import area
from vectbin.passes.unit import Unit


def decoy_room(unit: Unit) -> int:
    return 0


def decoy_load(unit: Unit, operation: Operation, address: Value) -> Stub:
    code, source, size = Builder(), address_of(operation.instruction), operation.access.memory[0].size
    code.tags.add("masked")
    code.macro(
        "load_if_real", source, SCOPE_BYTES + area.STAGE, size, PREDICATE, code.vector("value"), code.mask("real")
    )
    return code.stub(registers.EVERYTHING)
