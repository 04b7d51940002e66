"""What the forms of a store take, in cycles."""

from vectbin.ir.x86 import LINE
from vectbin.passes.costs.figures import AIM, BLEND_LINE, CHECK, MAP, MAP_LINE, NOTE, SPLIT_BLEND_LINE


def _in_place(extent: int, aligned: bool, line: float) -> float:
    return -(-extent // LINE) * (line + (SPLIT_BLEND_LINE - BLEND_LINE) * (not aligned))


def blend(extent: int, aligned: bool) -> float:
    return AIM + _in_place(extent, aligned, BLEND_LINE)


def batch_in_place(extent: int, aligned: bool, lanes: int, checks: int) -> float:
    return lanes * NOTE + checks * CHECK + MAP + _in_place(extent, aligned, MAP_LINE)
