"""What the forms of a lookup take, from the index to the result, when nothing else is running.

The figures are round numbers for AMD Zen 4, and are not measured by this project. Only their order matters.
"""

LOAD = 1
"""For each line. Loads need no index, so they limit a sweep but add no latency."""
PERMUTE = 1
"""Between the starts of two permutes across a whole register."""
PERMUTE_LATENCY = 6
SHUFFLE_LATENCY = 2
"""Of bytes, within a quarter of a register."""
SIMPLE = 1
"""A blend, a shift or a bitwise operation."""
TEST = 2
"""A predicted branch on a public address."""
STRADDLING = 8
"""For each KiB of a table of unproven size: the masked sweep, times the chance that the table spans two pages."""
ALIGNING = 8
"""The extra loads and the arithmetic of a sweep from the start of a cache line."""


def trees(count: int, lines: int, narrow: bool) -> int:
    """`count` permute trees of `lines` each, by the same indices. A `narrow` element is then shifted into place."""
    pairs = -(-lines // 2)
    latency = PERMUTE_LATENCY + (count * pairs - 1) * PERMUTE + ((pairs - 1).bit_length() + narrow) * SIMPLE
    return max(latency, count * lines * LOAD)


def in_place(lines: int, narrow: bool, unproven: bool) -> int:
    return trees(1, lines, narrow) + unproven * (TEST + STRADDLING * lines // 16)


def aligning_pays(lines: int) -> bool:
    """Whether to sweep tables from the start of their cache lines, when their loads may each span two."""
    return lines * LOAD // 2 > ALIGNING


def nibbles(count: int, digits: int) -> int:
    """`count` linear maps of `digits` nibbles, with one permute for each nibble."""
    return PERMUTE_LATENCY + (count * digits - 1) * PERMUTE + (digits - 1) * SIMPLE


def arrangement(shuffled: bool, masked: bool) -> int:
    """Making elements out of what was fetched."""
    return shuffled * SHUFFLE_LATENCY + masked * SIMPLE
