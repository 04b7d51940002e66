"""Compute a batch's vector of indices from the words that the program holds."""

from vectbin.codegen import constants
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.batches import LANES, Batch
from vectbin.passes.memory.lanes import Lane, lanes_of, steps


def compute(code: Builder, batch: Batch, every: bool) -> None:
    """In the role `entry`: entry numbers for a constant table, else offsets in pieces.

    With `every`, the lanes that are left over repeat the first. For a member with no source, the first lane of
    it already holds its offset in bytes.
    """
    lanes, (out, spare) = lanes_of(batch), code.vectors("entry", "line")
    lanes += [lanes[0]] * (LANES - len(lanes)) * every
    slots = _enter_words(code, lanes, out, spare)
    if slots != list(range(len(slots))):
        if any(slots):
            code.macro("spread_words", out, constants.lanes(slots), spare)
        else:
            code.put("vpbroadcastd", out, out.xmm)
    for name, numbers in steps(batch, lanes):
        if len(set(numbers)) > 1:
            code.macro("each_lane", name, out, constants.lanes(numbers))
        else:
            code.macro("all_lanes", name, out, constants.literal(numbers[0]))


def _enter_words(code: Builder, lanes: list[Lane], vector: Operand, spare: Operand) -> list[int]:
    """Gather the distinct words in a vector. Returns the slot that each lane draws on."""
    sources = [lane.member.source for lane in lanes if lane.member.source]
    if not sources:
        return [0] * len(lanes)
    whole = {held for field, held in sources if field.high and held.is_register}

    def word(high: bool, held: Operand) -> Operand:
        return held if held.is_register else held + 4 * high

    sizes = {
        word(field.high, held): 8 if held in whole else 4 if held.is_register else min(field.word.width // 8, 4)
        for field, held in sorted(sources, key=lambda source: source[0].word.width)
    }
    slots: dict[Operand, int] = {}
    used = 0
    words = sorted(sizes.items(), key=lambda item: -item[1])
    for number, (held, size) in enumerate(words):
        slots[held] = used
        code.macro("enter_word", vector if used < 4 else spare, used % 4, size, held.at(8 * size))
        used += 2 if size == 8 else 1
        if used > 4 and (used % 4 == 0 or number == len(words) - 1):
            code.macro("enter_quarter", vector, (used - 1) // 4, spare)
    return [slots[word(field.high, held)] + (field.high and held in whole) for field, held in sources]
