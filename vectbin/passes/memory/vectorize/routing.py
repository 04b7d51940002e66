"""Compute a vector whose lanes are forms of the lanes of other vectors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vectbin.codegen import constants
from vectbin.passes.memory.planes import ZERO
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder, width_for
from vectbin.passes.memory.vectorize.xor_forms import DWORD, Form

_XOR_MASKED, _XOR_THREE = 0x78, 0x96
"""For `vpternlogd`: `a ^ b & c` and `a ^ b ^ c`. Without it, operands are paired all the same, to shorten the chain."""


class _Part(NamedTuple):
    lane: int
    left: int
    mask: int


class _Layer(NamedTuple):
    """One operand of the XOR."""

    vector: Vector
    masks: list[int] | None


def combine(code: VectorBuilder, lanes: Sequence[Form], cares: Sequence[int], late: Sequence[Vector] = ()) -> Vector:
    """Only the bits in `cares` come out right. The `late` vectors, which are ready last, are XORed in last."""
    lanes = [xor_forms.masked(form, care) for form, care in zip(lanes, cares, strict=True)]
    width, fixed = width_for(len(lanes)), [form.get(xor_forms.ONE, 0) for form in lanes]
    sources = sorted(xor_forms.owners(*lanes), key=lambda source: late.index(source) if source in late else -1)
    layers = (layer for source in sources for layer in _layers(code, source, _parts(source, lanes), cares))
    if any(fixed) or not sources:
        total, masks = code.make("vmovdqa32", width, constants.lanes(fixed)), None
    else:
        total, masks = next(layers)
    if masks:
        total = code.make("vpandd", width, total, constants.lanes(masks))
    waiting = None
    for vector, masks in layers:
        if masks and code.is_narrow:
            vector, masks = code.make("vpandd", width, vector, constants.lanes(masks)), None
        if masks:
            total = code.update("vpternlogd", width, total, vector, constants.lanes(masks), _XOR_MASKED)
        elif waiting and code.is_narrow:
            total, waiting = code.make("vpxord", width, total, code.make("vpxord", width, waiting, vector)), None
        elif waiting:
            total, waiting = code.update("vpternlogd", width, total, waiting, vector, _XOR_THREE), None
        else:
            waiting = vector
    return code.make("vpxord", width, total, waiting) if waiting else total


def gathered(code: VectorBuilder, lanes: Sequence[Form], late: Sequence[Vector] = ()) -> list[Form]:
    """The same values, each in its own lane of one vector."""
    vector = combine(code, lanes, [DWORD] * len(lanes), late)
    return [xor_forms.dword(vector, number) if form else {} for number, form in enumerate(lanes)]


def _parts(source: Vector, lanes: Sequence[Form]) -> list[list[_Part]]:
    """What each lane takes from `source`, from the nearest lanes that have it."""

    def nearest(lane: int, to: int) -> int:
        return min(source.twins.get(lane, (lane,)), key=lambda twin: (twin != to, twin // 4 != to // 4, twin))

    return [
        [_Part(nearest(lane, to), left, mask) for ((owner, lane), left), mask in form.items() if owner is source]
        for to, form in enumerate(lanes)
    ]


def _layers(code: VectorBuilder, source: Vector, parts: list[list[_Part]], cares: Sequence[int]) -> Iterator[_Layer]:
    for to, own in enumerate(parts):
        own.sort(key=lambda part: (part.lane != to, part.left != 0, (part.lane - to) % 16))
    near = all(part.lane // 4 == to // 4 and part.left % 8 == 0 for to, own in enumerate(parts) for part in own)
    if near:
        yield from _byte_layers(code, source, parts, cares)
    elif code.is_narrow:
        for bits in sorted({part.left % 8 for own in parts for part in own}):
            some = [[part for part in own if part.left % 8 == bits] for own in parts]
            turned, left = _turned(code, source, [part for own in some for part in own], bits)
            rest = [[part._replace(left=(part.left - left) % 32) for part in own] for own in some]
            yield from _byte_layers(code, turned, rest, cares)
    else:
        for depth in range(max(map(len, parts))):
            yield _dword_layer(code, source, [own[depth] if depth < len(own) else None for own in parts], cares)


def _turned(code: VectorBuilder, source: Vector, parts: list[_Part], bits: int) -> tuple[Vector, int]:
    """Rotated by `bits` and whole bytes, and how far that is. A shift will do if the parts take nothing that wraps."""
    taken = xor_forms.union(xor_forms.spread(part.mask, -part.left % 32) & DWORD for part in parts)
    if not bits:
        return source, 0
    if not taken & (1 << 8 - bits) - 1:
        return code.make("vpsrld", 128, source, 8 - bits), bits - 8
    raised = code.make("vpslld", 128, source, bits)
    return code.make(
        "vpord", 128, raised, code.make("vpsrld", 128, source, 32 - bits)
    ) if taken >> 32 - bits else raised, bits


def _byte_layers(
    code: VectorBuilder, source: Vector, parts: list[list[_Part]], cares: Sequence[int]
) -> Iterator[_Layer]:
    """Whole bytes that stay in their quarter need one `vpshufb` a layer, however they move."""
    picks: list[dict[int, tuple[int, int]]] = []
    depths: dict[int, int] = defaultdict(int)
    for to, own in enumerate(parts):
        for lane, left, mask in own:
            for byte in (byte for byte in range(4) if mask >> 8 * byte & 0xFF):
                at = 4 * to + byte
                picks += [{}] * (depths[at] == len(picks))
                picks[depths[at]][at] = 4 * lane + (byte - left // 8) % 4, mask >> 8 * byte & 0xFF
                depths[at] += 1
    width = width_for(len(parts))
    for layer in picks:
        masks = [sum(layer.get(4 * to + b, (0, 0))[1] << 8 * b for b in range(4)) for to in range(len(parts))]
        if all(at == origin for at, (origin, _) in layer.items()):
            yield _Layer(source, _needed(masks, cares))
            continue
        control = bytes(layer[at][0] % 16 if at in layer else ZERO for at in range(64))
        moved = code.make("vpshufb", width, source, constants.data(control))
        partial = any(cares[at // 4] >> at % 4 * 8 & 0xFF & ~bits for at, (_, bits) in layer.items())
        yield _Layer(moved, masks if partial else None)


def _dword_layer(code: VectorBuilder, vector: Vector, parts: list[_Part | None], cares: Sequence[int]) -> _Layer:
    width = width_for(len(parts))
    taken = {to: part.lane for to, part in enumerate(parts) if part}
    if any(lane // 4 != to // 4 for to, lane in taken.items()):
        wide = width_for(max(len(parts), max(taken.values()) + 1, 8))
        if not any(taken.values()):
            vector = code.make("vpbroadcastd", width, vector.at(128))
        else:
            control = code.make("vmovdqa32", wide, constants.lanes(taken.get(to, 0) for to in range(len(parts))))
            vector = code.make("vpermd", wide, control, vector)
    elif any(lane != to for to, lane in taken.items()):
        control_bytes = bytes(taken.get(at // 4, 0) % 4 * 4 + at % 4 for at in range(64))
        vector = code.make("vpshufb", width, vector, constants.data(control_bytes))
    if any(rotations := [part.left if part else 0 for part in parts]):
        vector = code.make("vprolvd", width, vector, constants.lanes(rotations))
    return _Layer(vector, _needed([part.mask if part else 0 for part in parts], cares))


def _needed(masks: list[int], cares: Sequence[int]) -> list[int] | None:
    return masks if any(care & ~mask & DWORD for mask, care in zip(masks, cares, strict=True)) else None
