"""Run the passes that replace single instructions of one function."""

from collections.abc import Collection

from vectbin.analysis.execute import Channel
from vectbin.analysis.extents import Extents
from vectbin.options import Options
from vectbin.rewrite.accesses import harden_accesses
from vectbin.rewrite.division import harden_divisions
from vectbin.rewrite.outcomes import Outcome
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Refusal, Rewritten

Leak = tuple[int, Channel]
CHANNELS: tuple[Channel, ...] = ("load", "store", "division")
"""Those that some pass may settle."""


def replace_instructions(
    rewritten: Rewritten, extents: Extents, leaks: Collection[Leak], options: Options, pool: Pool
) -> dict[Leak, Outcome]:
    """Add stubs to `rewritten`. A leak that no pass takes up has no outcome."""
    sites = {channel: [at for at, found in leaks if found == channel] for channel in CHANNELS}
    swept = harden_accesses(rewritten, extents, sites["load"], sites["store"], options, pool)
    unswept = {at for at, outcome in swept.items() if isinstance(outcome, Refusal)}
    divided = harden_divisions(rewritten, extents.views, sites["division"], unswept)
    outcomes: dict[Channel, dict[int, Outcome]] = {"load": swept, "store": swept, "division": divided}
    return {(at, channel): outcomes[channel][at] for at, channel in leaks if at in outcomes.get(channel, ())}
