"""Run the passes that replace single instructions of one function."""

from collections.abc import Collection

from vectbin.analysis.execute import Channel
from vectbin.analysis.extents import Extents
from vectbin.options import Options
from vectbin.rewrite.accesses import harden_accesses
from vectbin.rewrite.outcomes import Outcome
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Rewritten

Leak = tuple[int, Channel]
CHANNELS: tuple[Channel, ...] = ("load", "store")
"""Those that some pass may settle."""


def replace_instructions(
    rewritten: Rewritten, extents: Extents, leaks: Collection[Leak], options: Options, pool: Pool
) -> dict[Leak, Outcome]:
    """Add stubs to `rewritten`. A leak that no pass takes up has no outcome."""
    loads, stores = ([at for at, found in leaks if found == channel] for channel in ("load", "store"))
    swept = harden_accesses(rewritten, extents, loads, stores, options, pool)
    return {(at, channel): swept[at] for at, channel in leaks if channel in ("load", "store")}
