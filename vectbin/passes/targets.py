"""The instruction sets that a file can be hardened for."""

from dataclasses import dataclass

from vectbin.ir.x86 import features
from vectbin.passes.memory.avx2_sse2 import decoys as narrow_decoys
from vectbin.passes.memory.avx2_sse2 import lower as narrow
from vectbin.passes.memory.avx2_sse2 import rows as narrow_rows
from vectbin.passes.memory.avx512 import decoys as wide_decoys
from vectbin.passes.memory.avx512 import lower as wide
from vectbin.passes.memory.avx512 import run_time_load as wide_rows
from vectbin.passes.unit import Target
from vectbin.support import cpu


@dataclass(frozen=True)
class _InstructionSet:
    name: cpu.TargetName
    title: str
    vector_bits: int
    features: tuple[int, ...]
    macros: tuple[str, ...]


class _Wide(_InstructionSet):
    """Its sweeps have registers that the program does not use."""

    lower_accesses = staticmethod(wide.lower_accesses)
    decoy_load = staticmethod(wide_decoys.decoy_load)
    decoy_room = staticmethod(wide_decoys.decoy_room)
    row_builder = staticmethod(wide_rows.row_builder)
    row_masks = staticmethod(wide_rows.row_masks)


class _Narrow(_InstructionSet):
    """Its sweeps borrow the program's xmm8-15."""

    lower_accesses = staticmethod(narrow.lower_accesses)
    decoy_load = staticmethod(narrow_decoys.decoy_load)
    decoy_room = staticmethod(narrow_decoys.decoy_room)
    row_builder = staticmethod(narrow_rows.row_builder)
    row_masks = staticmethod(narrow_rows.row_masks)


_ALL: tuple[Target, ...] = (
    _Wide(
        "avx512",
        "AVX-512",
        512,
        features("AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL BMI2"),
        ("scalar", "avx", "avx2", "avx512"),
    ),
    _Narrow("avx2", "AVX2", 256, features("AVX AVX2"), ("scalar", "sse2", "avx", "avx2")),
    _Narrow("sse2", "SSE2", 128, (), ("scalar", "sse2")),
)
TARGETS = {target.name: target for target in _ALL}
