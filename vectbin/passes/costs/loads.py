"""What the forms of a lookup take, in cycles from the index to the result, when nothing else is running."""

from vectbin.ir.x86 import LINE
from vectbin.passes.costs.figures import (
    LOAD,
    MASKED_LOAD,
    PERMUTE,
    PERMUTE_LATENCY,
    SHUFFLE_LATENCY,
    SIMPLE,
    SPLIT_LOAD,
    TEST,
)

_PAGE_LINES = 4096 // LINE
_ALIGNING = 8 * SIMPLE
"""The extra loads and the arithmetic of a sweep from the start of a cache line."""
_FINDING_PAGES = 2 * PERMUTE_LATENCY + 12 * SIMPLE


def trees(count: int, lines: int, narrow: bool) -> float:
    """`count` permute trees of `lines` each, by the same indices. A `narrow` element is then shifted into place."""
    pairs = -(-lines // 2)
    latency = PERMUTE_LATENCY + (count * pairs - 1) * PERMUTE + ((pairs - 1).bit_length() + narrow) * SIMPLE
    # Loads need no index, so they limit a sweep but add no latency.
    return max(latency, count * lines * LOAD)


def in_place(lines: int, narrow: bool, unproven: bool) -> float:
    """A table of unproven size is swept under masks if it spans two pages."""
    straddling = lines / _PAGE_LINES * (_FINDING_PAGES + lines * (MASKED_LOAD - LOAD))
    return trees(1, lines, narrow) + unproven * (TEST + straddling)


def guessed(copy: float) -> float:
    """A sweep of a copy, behind a comparison of the table's address."""
    return TEST + copy


def aligning_pays(lines: int) -> bool:
    """Whether to sweep tables from the start of their cache lines, when their loads may each span two."""
    return lines * (SPLIT_LOAD - LOAD) > _ALIGNING + LOAD * lines / 8


def nibbles(count: int, digits: int) -> float:
    """`count` linear maps of `digits` nibbles, with one permute for each nibble."""
    return PERMUTE_LATENCY + (count * digits - 1) * PERMUTE + (digits - 1) * SIMPLE


def arrangement(shuffled: bool, masked: bool) -> float:
    """Making elements out of what was fetched."""
    return shuffled * SHUFFLE_LATENCY + masked * SIMPLE
