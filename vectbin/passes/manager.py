"""The passes, in the order that they run."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen import printing
from vectbin.codegen.outcomes import Outcome
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.passes.division.lower import expand_divisions
from vectbin.passes.linearize.lower import check_features, linearize_regions
from vectbin.passes.linearize.planning import Planning
from vectbin.passes.memfuncs.calls import inline_library_calls
from vectbin.passes.memfuncs.rep_strings import inline_string_instructions
from vectbin.passes.memory.iterations.lower import batch_iterations
from vectbin.passes.memory.run_time.row_cache import cache_rows
from vectbin.passes.memory.run_time.trip_counts import compute_trip_counts
from vectbin.passes.memory.vectorize.lower import vectorize_lookups
from vectbin.passes.unit import Unit
from vectbin.support.statistics import Statistics
from vectbin.support.text import printable

CHANNELS: tuple[Channel, ...] = ("load", "store", "division", "call", "branch")
"""Those that some pass may settle."""


class Pass(NamedTuple):
    name: str
    run: Callable[[Unit], dict[int, Outcome]]
    """Returns what became of each instruction that it took up."""
    channels: tuple[Channel, ...]
    """The leaks of those instructions that this settles."""


def _refuse_secret_traps(unit: Unit) -> dict[int, Outcome]:
    block_of = unit.rewritten.function.block_of
    return {at: Refusal(Reason.SECRET_TRAP) for at in unit.pending("branch") if block_of[at].may_trap}


PLANNING: dict[str, Callable[[Planning], None]] = {
    "select-regions": Planning.select,
    "analyse-regions": Planning.analyse,
    "schedule-regions": Planning.schedule,
}
"""These run on a function with secret branches, once for all targets."""

PASSES = (
    Pass("check-decoy-features", check_features, ()),
    # Stand-ins go before sweeps, since one may park an address in a register that a sweep would borrow.
    Pass("inline-library-calls", inline_library_calls, ("call",)),
    Pass("inline-string-instructions", inline_string_instructions, CHANNELS),
    Pass("batch-iterations", batch_iterations, ()),
    Pass("vectorize-lookups", vectorize_lookups, ("load",)),
    Pass("cache-rows", cache_rows, ("load",)),
    Pass("sweep-accesses", lambda unit: unit.target.lower_accesses(unit), ("load", "store")),
    Pass("expand-divisions", expand_divisions, ("division",)),
    Pass("refuse-secret-traps", _refuse_secret_traps, ("branch",)),
    Pass("compute-trip-counts", compute_trip_counts, ()),
    Pass("linearize-regions", linearize_regions, ("branch",)),
)
"""These run for each target."""

LAY_OUT = "allocate-registers"
"""Then emission gives the stubs real registers, and the function becomes assembly text."""
NAMES = (*PLANNING, *(each.name for each in PASSES), LAY_OUT)


def plan_regions(planning: Planning, statistics: Statistics) -> None:
    """It stops if no region is selected. Raises RegionsRefused or OverBudget."""
    for name, run in PLANNING.items():
        with statistics.measure(name) as counts:
            run(planning)
            counts["regions"] += len(planning.regions)
        dump(name, planning.function.name, printing.lines(Rewritten(planning.function, {}, 0)))
        if not planning.regions:
            return


def run_passes(unit: Unit, statistics: Statistics) -> None:
    """Raises RegionsRefused or OverBudget."""
    for name, run, channels in PASSES:
        with statistics.measure(name) as counts:
            outcomes = run(unit)
            refused = sum(isinstance(outcome, Refusal) for outcome in outcomes.values())
            counts.update(hardened=len(outcomes) - refused, refused=refused)
        unit.outcomes |= {leak: outcomes[leak[0]] for leak in unit.leaks if leak[0] in outcomes and leak[1] in channels}
        dump(name, f"{unit.rewritten.function.name} for {unit.target.name}", printing.lines(unit.rewritten))


def dump_logger(name: str) -> logging.Logger:
    """At the level DEBUG, it gets each function as the pass left it."""
    return logging.getLogger(f"vectbin.dump.{name}")


def is_dumping() -> bool:
    return any(dump_logger(name).isEnabledFor(logging.DEBUG) for name in NAMES)


def dump(name: str, subject: str, lines: Iterable[str]) -> None:
    if (logger := dump_logger(name)).isEnabledFor(logging.DEBUG):
        logger.debug("\n".join([f"# {printable(subject)}, after {name}", *lines, ""]))
