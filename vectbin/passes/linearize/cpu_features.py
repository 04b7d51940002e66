"""A decoy runs an instruction only if the CPU is known to have it. The branch to it may be a test of the CPU."""

from collections.abc import Iterable, Iterator

from iced_x86 import CpuidFeature

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.x86 import BASELINE, features
from vectbin.passes.linearize.plan import RegionPlan
from vectbin.passes.linearize.readability import on_every_path

_IMPLYING = features("SSE3 SSSE3 SSE4_1 SSE4_2 POPCNT AVX AVX2 AVX512F")
"""No CPU has one of these without all before it, except that POPCNT implies nothing."""
_NEVER_FAULT = ("tzcnt", "lzcnt", "pause", "prefetch")
"""A CPU that lacks one of these runs it as an older instruction."""


def needs_target(plan: RegionPlan, of_target: Iterable[int]) -> bool:
    """Whether the decoys rely on the start-up check for the target. Raises Refusal if that is not enough."""
    function, region = plan.facts.function, plan.region
    earlier = (function.blocks[at] for at in function.structure.dominators(region.start))
    used = on_every_path(region, _of_block).union(*map(_of_block, earlier))
    shown, checked, needed = used | BASELINE, _implied(of_target), False
    for operation in plan.operations:
        if lacking := _of(operation) - shown:
            if not lacking <= checked:
                raise Refusal(Reason.DECOY_FEATURE, at=operation.address)
            needed = True
    return needed


def _of(operation: Operation) -> set[int]:
    return set() if operation.text.startswith(_NEVER_FAULT) else set(operation.instruction.cpuid_features())


def _of_block(block: Block) -> Iterator[int]:
    return (feature for operation in block.operations for feature in _implied(_of(operation)))


def _implied(known: Iterable[int]) -> set[int]:
    found = set(known)
    ranks = (rank for rank, feature in enumerate(_IMPLYING) if feature in found and feature != CpuidFeature.POPCNT)
    return found.union(_IMPLYING[: max(ranks, default=0)])
