"""Compute a batch's vector of indices from the words that the program holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.locations import TermLocation
from vectbin.codegen.stub import Assignment, Virtual
from vectbin.passes.memory.batches import LANES, Batch, Member


@dataclass(frozen=True)
class Lane:
    member: Member
    offset: int
    """Of this lane's piece, within the element."""


def lanes_of(batch: Batch) -> list[Lane]:
    """A lane that only pads an element repeats its last piece."""
    return [
        Lane(member, min(number * batch.piece, (member.lookup.size - 1) // batch.piece * batch.piece))
        for member in batch.by_lane()
        for number in range(batch.lanes_of(member.lookup))
    ]


def result_offset(batch: Batch, member: Member) -> int:
    """Where a member's element lies in the batch's result."""
    return batch.piece * [lane.member for lane in lanes_of(batch)].index(member)


def compute(batch: Batch, pool: Pool, assigned: Assignment, out: Virtual, spare: Virtual, every: bool) -> list[str]:
    """Entry numbers for a constant table, else offsets in pieces.

    With `every`, the lanes that are left over repeat the first. For a member with no source, the first lane of
    `out` already holds its offset in bytes.
    """
    lanes = lanes_of(batch)
    lanes += [lanes[0]] * (LANES - len(lanes)) * every
    vector = assigned[out]
    lines, slots = _enter_words(lanes, assigned, vector, assigned[spare])
    if slots != list(range(len(slots))):
        spread = f"spread_words {vector}, {pool.lanes(_padded(slots))}, {assigned[spare]}"
        lines.append(spread if any(slots) else f"vpbroadcastd zmm{vector}, xmm{vector}")

    rotations, biases, masks, factors, addends = zip(*(arithmetic(batch, lane) for lane in lanes), strict=True)
    steps = [("vprorvd", rotations, 0), ("vpaddd", biases, 0), ("vpandd", masks, -1)]
    if all(factor > 0 and factor.bit_count() == 1 for factor in factors):
        steps.append(("vpsllvd", tuple(factor.bit_length() - 1 for factor in factors), 0))
    else:
        steps.append(("vpmulld", factors, 1))
    for operation, constants, neutral in (*steps, ("vpaddd", addends, 0)):
        if len(set(constants)) > 1:
            lines.append(f"each_lane {operation}, {vector}, {pool.lanes(_padded(constants))}")
        elif constants[0] != neutral:
            lines.append(f"all_lanes {operation}, {vector}, {pool.number(constants[0])}")
    return lines


def _padded(constants: Sequence[int]) -> list[int]:
    return [*constants, *[0] * (LANES - len(constants))]


def arithmetic(batch: Batch, lane: Lane) -> tuple[int, int, int, int, int]:
    """A lane is `((rotate_right(word, a) + b) & c) * d + e`."""
    numbering, piece = lane.member.lookup.numbering, batch.piece
    if lane.member.source is None or numbering is None:
        return piece.bit_length() - 1, 0, -1, 1, lane.offset // piece
    field = lane.member.source[0]
    cut = (field.rotation, field.bias, -1 if field.bare else field.mask)
    if batch.first.is_constant:
        return (*cut, 1, -numbering.first)
    factor = numbering.factor // piece
    return (*cut, factor, lane.offset // piece - factor * numbering.origin)


def _enter_words(lanes: list[Lane], assigned: Assignment, vector: int, spare: int) -> tuple[list[str], list[int]]:
    """Code that gathers the distinct words in a vector, and the slot that each lane draws on."""
    sources = [lane.member.source for lane in lanes if lane.member.source]
    if not sources:
        return [], [0] * len(lanes)
    whole = {holder for field, holder in sources if field.high and not holder.in_memory}

    def key(high: bool, holder: TermLocation) -> tuple[TermLocation, bool]:
        return holder, high and holder not in whole

    sizes = {
        key(field.high, holder): 8 if holder in whole else min(field.word.width // 8, 4) if holder.in_memory else 4
        for field, holder in sorted(sources, key=lambda source: source[0].word.width)
    }
    lines: list[str] = []
    slots: dict[tuple[TermLocation, bool], int] = {}
    used = 0
    words = sorted(sizes.items(), key=lambda item: -item[1])
    for number, ((holder, high), size) in enumerate(words):
        slots[holder, high] = used
        target = vector if used < 4 else spare
        lines.append(f'enter_word {target}, {used % 4}, {size}, "{holder.operand(assigned, size, 4 * high)}"')
        used += 2 if size == 8 else 1
        if used > 4 and (used % 4 == 0 or number == len(words) - 1):
            lines.append(f"enter_quarter {vector}, {(used - 1) // 4}, {spare}")
    return lines, [slots[key(field.high, holder)] + (field.high and holder in whole) for field, holder in sources]
