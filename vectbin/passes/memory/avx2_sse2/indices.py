"""Compute a batch's indices with AVX2, from the words that the program holds."""

from collections.abc import Sequence

from vectbin.codegen import constants
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, ymm
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lanes import Lane, arithmetic, steps
from vectbin.passes.memory.planes import ZERO

DWORDS, BYTES = 8, 16
"""The lanes of a vector."""
INDICES, _SECOND, _SPARE = ymm(8), ymm(9), ymm(15)
_BROADCASTS = {8: "vpbroadcastb", 16: "vpbroadcastw", 32: "vpbroadcastd"}


def _as_dwords(code: Builder, batch: Batch, lanes: Sequence[Lane], out: Operand = INDICES) -> None:
    """Up to eight: entry numbers for a constant table, else offsets in pieces. ymm15 is scratch."""
    for number, ((word, high), users) in enumerate(_words(lanes).items()):
        into = _SPARE if number else out
        if word.is_register:
            code.put("vmovq", into.xmm, word)
            if high:
                code.put("vpsrlq", into.xmm, into.xmm, 32)
            code.put("vpbroadcastd", into, into.xmm)
        else:
            code.put(_BROADCASTS[word.width], into, word)
        if number:
            code.put("vpblendd", out, out, _SPARE, sum(1 << lane for lane in users))
    for name, numbers in steps(batch, lanes):
        if name == "vprorvd":
            code.put("vpsllvd", _SPARE, out, constants.lanes(32 - number for number in numbers))
            code.put("vpsrlvd", out, out, constants.lanes(numbers))
            code.put("vpor", out, out, _SPARE)
        else:
            code.put("vpand" if name == "vpandd" else name, out, out, constants.lanes(numbers))


def as_bytes(code: Builder, batch: Batch, lanes: Sequence[Lane]) -> None:
    """Up to 16 such numbers, each below 256, in xmm8. ymm9 and ymm15 are scratch."""
    rotations, biases, masks, factors, addends = zip(*(arithmetic(batch, lane) for lane in lanes), strict=True)
    if any(rotation % 8 for rotation in rotations) or any(biases) or any(addends) or set(factors) != {1}:
        _by_way_of_dwords(code, batch, lanes)
        return
    out = INDICES.xmm
    for number, ((word, high), users) in enumerate(_words(lanes).items()):
        into = _SPARE.xmm if number else out
        code.put("vmovq" if word.is_register else _BROADCASTS[word.width], into, word)
        control = bytes(4 * high + rotations[lane] // 8 if lane in users else ZERO for lane in range(BYTES))
        code.put("vpshufb", into, into, constants.data(control))
        if number:
            code.put("vpor", out, out, into)
    if any(~mask & 0xFF for mask in masks):
        code.put("vpand", out, out, constants.lanes(masks, 1))


def _by_way_of_dwords(code: Builder, batch: Batch, lanes: Sequence[Lane]) -> None:
    for out, first in zip((INDICES, _SECOND), range(0, len(lanes), DWORDS), strict=False):
        control = bytes(4 * (byte % 4) if byte % 16 // 4 == first // 4 + byte // 16 else ZERO for byte in range(32))
        _as_dwords(code, batch, lanes[first : first + DWORDS], out)
        code.put("vpshufb", out, out, constants.data(control))
    if len(lanes) > DWORDS:
        code.put("vpor", INDICES, INDICES, _SECOND)
    code.put("vperm2i128", _SECOND, INDICES, INDICES, 1)
    code.put("vpor", INDICES, INDICES, _SECOND)


def _words(lanes: Sequence[Lane]) -> dict[tuple[Operand, bool], list[int]]:
    """The lanes that draw on each word in memory, or on each register, with whether it is the high half of that."""
    users: dict[tuple[Operand, bool], list[int]] = {}
    for number, lane in enumerate(lanes):
        assert lane.member.source is not None
        field, held = lane.member.source
        word = held if held.is_register else (held + 4 * field.high).at(min(field.word.width, 32))
        users.setdefault((word, field.high and held.is_register), []).append(number)
    return users
