"""Decode added code, to see what it asks of the CPU and that it keeps within its target."""

from collections.abc import Iterable
from functools import cache

from iced_x86 import CpuidFeature, Decoder, EncodingKind, Instruction, OpCodeInfo, RegisterExt

from vectbin.elf.image import Image
from vectbin.emit.marks import Mark
from vectbin.errors import InternalError
from vectbin.ir import clone_ids
from vectbin.ir.instruction import MAX_LENGTH
from vectbin.ir.x86 import BASELINE
from vectbin.passes.unit import Target

_OPTIONAL = {"aes": CpuidFeature.AES, "gfni": CpuidFeature.GFNI}
"""By the tags of the stubs that test for them."""


def needs_check(target: Target, image: Image, added: Iterable[tuple[bytes, Mark]]) -> bool:
    """Whether a variant's added code uses what only its target has. Raises InternalError if it uses more than that."""
    if target.vector_bits == 512:
        return any("aes" in mark.tags or any(map(_is_avx512, Decoder(64, code))) for code, mark in added)
    needed = False
    for code, mark in added:
        if "adaptive" in mark.tags:
            continue  # it holds the program's instructions, and its copy says what the rest needs
        for instruction in Decoder(64, code):
            if not (features := _features(instruction.code) - BASELINE):
                continue
            if features.issubset((*target.features, *(x for tag, x in _OPTIONAL.items() if tag in mark.tags))):
                needed = True
            elif mark.tags & {"replaced", "tidying"}:
                continue  # a replacement keeps to the extensions of the instruction that it stands for
            elif not features <= _features(_original(image, mark).code):  # a stub runs the program's own instruction
                where = clone_ids.address_of(mark.origin)
                raise InternalError(f"the code added for {where:#x} is past the {target.name} target: {instruction}")
    return needed


@cache
def _features(code: int) -> frozenset[int]:
    """An instruction that does not decode has a feature that no CPU has."""
    instruction = Instruction()
    instruction.code = code
    return frozenset(instruction.cpuid_features() if OpCodeInfo(code).is_instruction else [-1])


def _original(image: Image, mark: Mark) -> Instruction:
    return Decoder(64, image.read(clone_ids.address_of(mark.origin), MAX_LENGTH)).decode()


def _is_avx512(instruction: Instruction) -> bool:
    named = (instruction.op_register(n) for n in range(instruction.op_count))
    return instruction.encoding == EncodingKind.EVEX or any(map(RegisterExt.is_k, named))
