"""Compute a batch's indices with AVX2, from the words that the program holds."""

from collections.abc import Sequence

from vectbin.codegen.locations import TermLocation
from vectbin.passes.memory.avx2_sse2.writer import Writer
from vectbin.passes.memory.avx512.index_vector import Lane, arithmetic
from vectbin.passes.memory.batches import Batch
from vectbin.passes.memory.lookup import BitField

DWORDS, BYTES = 8, 16
"""The lanes of a vector."""
ZERO = 0x80
"""Makes `vpshufb` write a zero."""
_BROADCASTS = {1: "b", 2: "w", 4: "d"}


def as_dwords(code: Writer, batch: Batch, lanes: Sequence[Lane], out: int) -> list[str]:
    """Up to eight, in ymm`out`: entry numbers for a constant table, else offsets in pieces. ymm15 is scratch."""
    vector, lines = f"ymm{out}", list[str]()
    for (holder, high, size), users in _words(lanes).items():
        into = 15 if lines else out
        if holder.in_memory:
            word = holder.operand(code.roles.assigned, size, 4 * high)
            lines.append(f"vpbroadcast{_BROADCASTS[size]} ymm{into}, {word}")
        else:
            lines.append(f"vmovq xmm{into}, {holder.operand(code.roles.assigned, 8)}")
            lines += [f"vpsrlq xmm{into}, xmm{into}, 32"] * high + [f"vpbroadcastd ymm{into}, xmm{into}"]
        lines += [f"vpblendd {vector}, {vector}, ymm15, {sum(1 << lane for lane in users)}"] * (into != out)

    def operand(constants: Sequence[int]) -> str:
        return f"ymmword ptr [{code.pool.lanes([*constants, *[0] * (DWORDS - len(constants))])}]"

    rotations, biases, masks, factors, addends = zip(*(arithmetic(batch, lane) for lane in lanes), strict=True)
    if any(rotations):
        lines.append(f"vpsllvd ymm15, {vector}, {operand([32 - rotation for rotation in rotations])}")
        lines += [f"vpsrlvd {vector}, {vector}, {operand(rotations)}", f"vpor {vector}, {vector}, ymm15"]
    steps = [("vpaddd", biases, 0), ("vpand", masks, -1)]
    if all(factor > 0 and factor.bit_count() == 1 for factor in factors):
        steps.append(("vpsllvd", tuple(factor.bit_length() - 1 for factor in factors), 0))
    else:
        steps.append(("vpmulld", factors, 1))
    for operation, constants, neutral in (*steps, ("vpaddd", addends, 0)):
        lines += [f"{operation} {vector}, {vector}, {operand(constants)}"] if set(constants) != {neutral} else []
    return lines


def as_bytes(code: Writer, batch: Batch, lanes: Sequence[Lane]) -> list[str]:
    """Up to 16 entry numbers of a constant table, in both halves of ymm8. ymm9 and ymm15 are scratch."""
    rotations, biases, masks, _, addends = zip(*(arithmetic(batch, lane) for lane in lanes), strict=True)
    if any(rotation % 8 for rotation in rotations) or any(biases) or any(addends):
        return _by_way_of_dwords(code, batch, lanes)
    lines: list[str] = []
    for (holder, high, size), users in _words(lanes).items():
        into, assigned = 15 if lines else 8, code.roles.assigned
        if holder.in_memory:
            lines.append(f"vpbroadcast{_BROADCASTS[size]} xmm{into}, {holder.operand(assigned, size, 4 * high)}")
        else:
            lines.append(f"vmovq xmm{into}, {holder.operand(assigned, 8)}")
        control = bytes(4 * high + rotations[lane] // 8 if lane in users else ZERO for lane in range(BYTES))
        lines.append(f"vpshufb xmm{into}, xmm{into}, xmmword ptr [{code.pool.address(control)}]")
        lines += ["vpor xmm8, xmm8, xmm15"] * (into != 8)
    if any(~mask & 0xFF for mask in masks):
        kept = bytes(mask & 0xFF for mask in masks).ljust(BYTES, b"\0")
        lines.append(f"vpand xmm8, xmm8, xmmword ptr [{code.pool.address(kept)}]")
    return [*lines, "vinserti128 ymm8, ymm8, xmm8, 1"]


def _by_way_of_dwords(code: Writer, batch: Batch, lanes: Sequence[Lane]) -> list[str]:
    lines = []
    for out, first in zip((8, 9), range(0, len(lanes), DWORDS), strict=False):
        control = bytes(4 * (byte % 4) if byte % 16 // 4 == first // 4 + byte // 16 else ZERO for byte in range(32))
        lines += as_dwords(code, batch, lanes[first : first + DWORDS], out)
        lines.append(f"vpshufb ymm{out}, ymm{out}, ymmword ptr [{code.pool.address(control)}]")
    lines += ["vpor ymm8, ymm8, ymm9"] * (len(lanes) > DWORDS)
    return [*lines, "vperm2i128 ymm9, ymm8, ymm8, 1", "vpor ymm8, ymm8, ymm9"]


def _words(lanes: Sequence[Lane]) -> dict[tuple[TermLocation, bool, int], list[int]]:
    """The lanes that draw on each word: its holder, whether it is the high half there, and its size."""
    users: dict[tuple[TermLocation, bool, int], list[int]] = {}
    for number, lane in enumerate(lanes):
        source: tuple[BitField, TermLocation] | None = lane.member.source
        assert source is not None
        field, holder = source
        size = min(field.word.width // 8, 4) if holder.in_memory else 4
        users.setdefault((holder, field.high, size), []).append(number)
    return users
