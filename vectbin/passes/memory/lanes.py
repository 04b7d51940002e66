"""The lanes of a batch's vector of indices, and the arithmetic that makes each from a word of the program's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vectbin.passes.memory.batches import Batch, Member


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


def steps(batch: Batch, lanes: Sequence[Lane]) -> Iterator[tuple[str, Sequence[int]]]:
    """That arithmetic as AVX-512 instructions, each with a constant for every lane. Idle ones are left out."""
    rotations, biases, masks, factors, addends = zip(*(arithmetic(batch, lane) for lane in lanes), strict=True)
    scaling = ("vpmulld", factors, 1)
    if all(factor > 0 and factor.bit_count() == 1 for factor in factors):
        scaling = ("vpsllvd", tuple(factor.bit_length() - 1 for factor in factors), 0)
    every = (("vprorvd", rotations, 0), ("vpaddd", biases, 0), ("vpandd", masks, -1), scaling, ("vpaddd", addends, 0))
    return ((name, constants) for name, constants, neutral in every if set(constants) != {neutral})
