"""What the forms of a store take, in cycles.

A file is not hardened for one CPU, so each figure is the mean of two: Intel Ice Lake, then AMD Zen 4. They are the
throughput that llvm-mca 22 gives the stub's instructions, except where a comment says that they were measured.
"""

from statistics import fmean

from vectbin.analysis.extents import LINE

_BLEND_LINE = fmean((1.46, 23 / 16))  # measured on Zen 4: 23 ticks for 1 KiB
_SLOT_LINE = fmean((1.03, 32 / 18))  # measured on Zen 4: 32 ticks for 1 KiB, which is 18 lines of a copy
_TREE_LINE = fmean((0.54, 1.0))  # measured on Zen 4: one line a cycle
_PACKED_LINE = fmean((1.10, 28.0 / 17.1))  # measured on Zen 4: AES by single packed loads over AES by single trees
_MAP_LINE = fmean((4.08, 3.45))
_COPY_LINE = fmean((0.72, 1.05))
_AIM = fmean((5.08, 4.08))
_NOTE = fmean((6.05, 2.25))
_CHECK = fmean((2.10, 2.57))
_MAP = 2 * _AIM
"""An estimate: it has twice the instructions."""
_TRIPS = 16
"""A guess at how often a loop runs."""


def _in_place(extent: int, aligned: bool, line: float) -> float:
    """An access that is not aligned touches two lines, which is estimated to cost one more load and store."""
    return -(-extent // LINE) * (line + _COPY_LINE * (not aligned))


def blend(extent: int, aligned: bool) -> float:
    return _AIM + _in_place(extent, aligned, _BLEND_LINE)


def tree_load(extent: int) -> float:
    return _AIM + -(-extent // LINE) * _TREE_LINE


def batch_in_place(extent: int, aligned: bool, lanes: int, checks: int) -> float:
    return lanes * _NOTE + checks * _CHECK + _MAP + _in_place(extent, aligned, _MAP_LINE)


def slot_store(lines: int) -> float:
    return _CHECK + _AIM + lines * _SLOT_LINE


def slot_load(lines: int) -> float:
    return _CHECK + _AIM + lines * _PACKED_LINE


def batch_in_slots(lines: int, lanes: int) -> float:
    return _CHECK + lanes * _NOTE + _MAP + lines * _MAP_LINE


def copy_in_loop(lines: int, checks: int, redirects: int) -> float:
    """For one trip: its share of filling, writing back and wiping, and the care that other accesses need."""
    return 3 * lines * _COPY_LINE / _TRIPS + checks * _CHECK + redirects * (_CHECK + _AIM)
