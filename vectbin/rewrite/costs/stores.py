"""What the forms of a store take, in cycles."""

from vectbin.analysis.extents import LINE
from vectbin.rewrite.costs.figures import (
    AIM,
    BLEND_LINE,
    CHECK,
    COPY_LINE,
    MAP,
    MAP_LINE,
    NOTE,
    PACKED_LINE,
    SLOT_LINE,
    SPLIT_BLEND_LINE,
    TREE_LINE,
)

_TRIPS = 16
"""A guess at how often a loop runs."""


def _in_place(extent: int, aligned: bool, line: float) -> float:
    return -(-extent // LINE) * (line + (SPLIT_BLEND_LINE - BLEND_LINE) * (not aligned))


def blend(extent: int, aligned: bool) -> float:
    return AIM + _in_place(extent, aligned, BLEND_LINE)


def tree_load(extent: int) -> float:
    return AIM + -(-extent // LINE) * TREE_LINE


def batch_in_place(extent: int, aligned: bool, lanes: int, checks: int) -> float:
    return lanes * NOTE + checks * CHECK + MAP + _in_place(extent, aligned, MAP_LINE)


def slot_store(lines: int) -> float:
    return CHECK + AIM + lines * SLOT_LINE


def slot_load(lines: int) -> float:
    return CHECK + AIM + lines * PACKED_LINE


def batch_in_slots(lines: int, lanes: int) -> float:
    return CHECK + lanes * NOTE + MAP + lines * MAP_LINE


def copy_in_loop(lines: int, checks: int, redirects: int) -> float:
    """For one trip: its share of filling, writing back and wiping, and the care that other accesses need."""
    return 3 * lines * COPY_LINE / _TRIPS + checks * CHECK + redirects * (CHECK + AIM)
