"""The findings that a stub may declare, and the forms in which the second scan lets them through."""

from collections.abc import Set
from typing import Literal

from vectbin.analysis.execute import Channel
from vectbin.program.operation import Operation

Tag = Literal["masked", "guard", "limit"]
"""A load with a secret mask; a guard's branch and its fallback load; the test that a path past a limit is a decoy."""


def is_declared(tags: Set[Tag], channel: Channel, operation: Operation) -> bool:
    instruction = operation.instruction
    if "masked" in tags and channel == "mask":
        return not operation.semantics.stores and not instruction.is_vsib
    if channel == "branch":
        return bool(
            ("guard" in tags and instruction.is_jcx_short) or ("limit" in tags and instruction.is_jcc_short_or_near)
        )
    return "guard" in tags and channel == "load" and operation.text.startswith("vmovdqu8")
