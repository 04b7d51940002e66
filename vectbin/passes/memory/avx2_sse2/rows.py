"""This target's part in fetching a window of a secret row."""

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import STUB_BYTES, Operand, ymm
from vectbin.passes.memory.avx2_sse2.builder import Abilities, NarrowBuilder
from vectbin.passes.memory.avx2_sse2.selects import masked_loads
from vectbin.passes.memory.run_time.masks import MaskedLoads
from vectbin.passes.unit import Unit

_REGISTERS = 8


def row_builder(unit: Unit, live: int) -> Builder | None:
    return NarrowBuilder("avx2", live) if Abilities.of(unit).masks else None


def row_masks(unit: Unit, code: Builder, more: Operand, window: Operand) -> MaskedLoads:
    """Only a sweep borrows the vector registers, and not the iterations between."""
    assert isinstance(code, NarrowBuilder)
    masks, code.stack = masked_loads(code, 1, window), 16 * _REGISTERS

    def begin() -> None:
        code.either("keep", STUB_BYTES, _REGISTERS)
        masks.begin()
        code.put("vpbroadcastd", ymm(14), more.at(32))
        code.put("vpaddd", ymm(9), ymm(9), ymm(14))

    def end() -> None:
        masks.end()
        if Abilities.of(unit).settles:
            code.settle()
        code.either("give_back", STUB_BYTES, _REGISTERS, code.stack)

    return masks._replace(begin=begin, end=end)
