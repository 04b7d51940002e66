"""Keep the accesses that follow a secret exit inside the loop, where the values that address them are still public.

`if (a[i] != b[i]) return a[i] < b[i];` reads `a[i]` again on its way out. After the loop `i` is secret, and the read
would need a sweep over an array of unknown length. As a decoy in each iteration, it needs none.
"""

from collections.abc import Callable, Container
from dataclasses import replace

from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen.outcomes import Leak
from vectbin.ir.structure import reachable
from vectbin.passes.linearize.region import Region


def keep_tails(region: Region, is_found: Callable[[int, Channel], bool]) -> None:
    structure = region.structure()
    loops = list(structure.loops())
    for loop in loops:
        for source in sorted(loop.blocks):
            if not is_found(region.blocks[source].operations[-1].address, "branch"):
                continue
            for start in set(structure.successors[source]) - loop.blocks - {region.landing}:
                if not loop.blocks.issuperset(structure.predecessors[start]):
                    continue
                apart = {other.head for other in loops if loop.head not in other.blocks}
                ahead = reachable([start], structure.successors) & region.blocks.keys()
                tail = (
                    at
                    for at in ahead
                    if start in (above := structure.dominators(at))
                    and not _follows(above, start, apart, structure.dominators)
                )
                for at in tail:
                    operations = region.blocks[at].operations
                    if any(is_found(op.address, channel) for op in operations for channel in ("load", "store")):
                        region.tails.setdefault(at, loop.head)


def without_futile_tails(region: Region, leaks: Container[Leak]) -> Region:
    """If they need sweeps all the same, each is better made once, after the loop."""

    def is_swept(block: int) -> bool:
        return any((x.address, way) in leaks for x in region.blocks[block].operations for way in ("load", "store"))

    return replace(region, tails={}) if all(map(is_swept, region.tails)) else region


def _follows(above: set[int], start: int, heads: set[int], dominators: Callable[[int], set[int]]) -> bool:
    """Whether another loop lies between `start` and a block with these dominators."""
    return not heads.isdisjoint(above - dominators(start) | {start})
