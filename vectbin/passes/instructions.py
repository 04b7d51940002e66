"""Run the passes that replace single instructions of one function."""

from collections.abc import Collection

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Leak, Outcome
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.options import Options
from vectbin.passes.division.lower import harden_divisions
from vectbin.passes.memfuncs.calls import harden_calls
from vectbin.passes.memfuncs.rep_strings import harden_repeats, is_repeat
from vectbin.passes.memory.avx2_sse2.lower import harden_narrow, prepare
from vectbin.passes.memory.avx512.lower import harden_accesses
from vectbin.passes.memory.vectorize.lower import harden_networks

CHANNELS: tuple[Channel, ...] = ("load", "store", "division", "call", "branch")
"""Those that some pass may settle."""
_TRAPS = Refusal(Reason.SECRET_TRAP)


def replace_instructions(
    rewritten: Rewritten, extents: Extents, leaks: Collection[Leak], options: Options, pool: Pool
) -> dict[Leak, Outcome]:
    """Add stubs to `rewritten`, for the one target in `options`. A leak that no pass takes up has no outcome."""
    operations = {at: rewritten.function.operation_at(at) for at, _ in leaks}
    repeats = [at for at, operation in operations.items() if operation and is_repeat(operation)]
    sites = {channel: [at for at, found in leaks if found == channel and at not in repeats] for channel in CHANNELS}

    if options.targets[0] == "avx512":
        others = {at for at, channel in leaks if channel != "load" or at in repeats}
        swept = harden_networks(rewritten, extents, sites["load"], others, options, pool)
        loads = [at for at in sites["load"] if at not in swept]
        swept |= harden_accesses(rewritten, extents, loads, sites["store"], options, pool)
        called = harden_calls(rewritten, extents, sites["call"], options, pool)
    else:
        abilities = prepare(rewritten, options, pool)
        # Stand-ins go first, since one may park an address in a register that a sweep would borrow.
        called = harden_calls(rewritten, extents, sites["call"], options, pool)
        swept = harden_narrow(rewritten, extents, sites["load"], sites["store"], options, pool, abilities)
    unswept = {at for at, outcome in swept.items() if isinstance(outcome, Refusal)}
    by_channel: dict[Channel, dict[int, Outcome]] = {
        "load": swept,
        "store": swept,
        "division": harden_divisions(rewritten, extents.views, sites["division"], unswept),
        "call": called,
        "branch": {at: _TRAPS for at in sites["branch"] if operations[at] and rewritten.function.block_of[at].may_trap},
    }
    repeated = harden_repeats(rewritten, extents, repeats, options, pool)
    outcomes = {(at, channel): repeated.get(at) or by_channel.get(channel, {}).get(at) for at, channel in leaks}
    return {leak: outcome for leak, outcome in outcomes.items() if outcome is not None}
